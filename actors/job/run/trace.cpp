#include "actors/job/run/trace.hpp"

#include <fmt/format.h>

#include "runtime/base/json_text.hpp"

namespace weft::job {
namespace {

using detail::json_text;
using monitoring::TraceFile;

double seconds_since(Trace::Time start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Trace::Trace(const RunControl& control) : control_(control) {
  if (control.options().trace) file_.emplace(*control.options().trace);
}

void Trace::add_round(const RoundResult& round, Time start) {
  if (!file_) return;
  const std::string name = fmt::format("round {}", round.round);
  file_->add(TraceFile::own_track(1, start), name, 0, round.seconds,
             fmt::format(R"("sites":{},"samples":{})", round.sites.size(), round.samples));
  std::map<std::string, const RoundResult::Dropout*> dropped;
  for (const auto& dropout : round.dropped) dropped[dropout.site] = &dropout;
  for (const auto& [site, work] : round.work) {
    const TraceFile::Track track = file_->track_of(site, start);
    std::string title = name;
    std::string arguments =
        fmt::format(R"("sent_bytes":{},"received_bytes":{})", work.sent_bytes, work.received_bytes);
    if (const auto dropout = dropped.find(site); dropout != dropped.end()) {
      title += fmt::format(": {}", to_string(dropout->second->cause));
      arguments += R"(,"reason":)" + json_text(dropout->second->reason);
    }
    file_->add(track, title, work.whole.begin, work.whole.end, arguments);
    for (const auto& [part, span] : {std::pair("train", work.training), {"upload", work.upload}}) {
      if (span.end > span.begin) file_->add(track, part, span.begin, span.end);
    }
  }
  flush();
}

void Trace::add_failure(const RoundError& error, Time start) {
  if (!file_) return;
  const double end = seconds_since(start);
  file_->add(TraceFile::own_track(1, start), "failed round", 0, end,
             R"("reason":)" + json_text(error.what()));
  for (const auto& [site, reason, cause] : error.dropped()) {
    file_->add(file_->track_of(site, start), fmt::format("failed round: {}", to_string(cause)), 0,
               end, R"("reason":)" + json_text(reason));
  }
  flush();
}

void Trace::add_task(std::string_view name, Time start) {
  if (!file_) return;
  file_->add(TraceFile::own_track(2, start), name, 0, seconds_since(start));
  flush();
}

void Trace::flush() {
  if (const std::string warning = file_->flush(); !warning.empty()) control_.warn(warning);
}

}  // namespace weft::job
