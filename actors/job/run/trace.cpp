#include "actors/job/run/trace.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "actors/job/common/json_text.hpp"

namespace weft::job {
namespace {

using Span = RoundResult::Work::Span;

/// The coordinator is process 1, with a thread for its rounds and one for the work between them.
constexpr std::string_view opening = R"([
{"ph":"M","pid":1,"name":"process_name","args":{"name":"coordinator"}},
{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{"name":"rounds"}},
{"ph":"M","pid":1,"tid":2,"name":"thread_name","args":{"name":"between rounds"}})";

/// One row of the timeline.
struct Track {
  std::size_t process = 1;
  std::size_t thread = process;
  double offset = 0;  ///< In seconds: the time that its spans are relative to.

  std::string slice(std::string_view name, Span span, std::string_view arguments = "") const {
    const auto microseconds = [&](double time) { return std::llround(1e6 * (offset + time)); };
    return fmt::format(
        ",\n"
        R"({{"ph":"X","pid":{},"tid":{},"name":{},"ts":{},"dur":{},"args":{{{}}}}})",
        process, thread, json_text(name), microseconds(span.begin),
        microseconds(span.end) - microseconds(span.begin), arguments);
  }
};

double seconds_between(Trace::Time from, Trace::Time to) {
  return std::chrono::duration<double>(to - from).count();
}

bool holds_other_than_a_trace(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file) || std::filesystem::is_empty(file)) return false;
  std::string start(opening.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start != opening;
}

}  // namespace

Trace::Trace(const RunControl& control) : control_(control) {
  const std::optional<std::filesystem::path>& file = control.options().trace;
  if (!file) return;
  if (holds_other_than_a_trace(*file)) {
    throw Error(fmt::format("--trace would replace {}, which is not a trace", file->string()));
  }
  failure_ = "cannot write " + file->string();
  file_.emplace(open(file->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), failure_);
  file_->write(opening, failure_);
}

Trace::~Trace() {
  try {
    if (file_) file_->write("\n]\n", failure_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): viewers open it without its end too.
  }
}

void Trace::add_round(const RoundResult& round, Time start) {
  if (!file_) return;
  const std::string name = fmt::format("round {}", round.round);
  const double offset = seconds_between(origin_, start);
  std::string events = Track{.offset = offset}.slice(
      name, {0, round.seconds},
      fmt::format(R"("sites":{},"samples":{})", round.sites.size(), round.samples));
  std::map<std::string, const RoundResult::Dropout*> dropped;
  for (const auto& dropout : round.dropped) dropped[dropout.site] = &dropout;

  for (const auto& [site, work] : round.work) {
    const Track track{.process = process_of(site, events), .offset = offset};
    std::string title = name;
    std::string arguments =
        fmt::format(R"("sent_bytes":{},"received_bytes":{})", work.sent_bytes, work.received_bytes);
    if (const auto dropout = dropped.find(site); dropout != dropped.end()) {
      title += fmt::format(": {}", to_string(dropout->second->cause));
      arguments += R"(,"reason":)" + json_text(dropout->second->reason);
    }
    events += track.slice(title, work.whole, arguments);
    if (work.training.end > work.training.begin) events += track.slice("train", work.training);
    if (work.upload.end > work.upload.begin) events += track.slice("upload", work.upload);
  }
  write(events);
}

void Trace::add_failure(const RoundError& error, Time start) {
  const Span span{0, seconds_between(start, std::chrono::steady_clock::now())};
  const double offset = seconds_between(origin_, start);
  std::string events =
      Track{.offset = offset}.slice("failed round", span, R"("reason":)" + json_text(error.what()));
  for (const auto& [site, reason, cause] : error.dropped()) {
    const Track track{.process = process_of(site, events), .offset = offset};
    events += track.slice(fmt::format("failed round: {}", to_string(cause)), span,
                          R"("reason":)" + json_text(reason));
  }
  write(events);
}

void Trace::add_task(std::string_view name, Time start) {
  const Track track{.thread = 2, .offset = seconds_between(origin_, start)};
  write(track.slice(name, {0, seconds_between(start, std::chrono::steady_clock::now())}));
}

std::size_t Trace::process_of(const std::string& node, std::string& events) {
  // Thread ids and process ids share one range, and the coordinator uses 1 and 2.
  const auto [entry, is_new] = processes_.try_emplace(node, processes_.size() + 3);
  if (is_new) {
    events += fmt::format(
        ",\n"
        R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})",
        entry->second, json_text(node));
  }
  return entry->second;
}

void Trace::write(const std::string& text) {
  try {
    if (file_) file_->write(text, failure_);
  } catch (const Error& error) {
    file_.reset();
    control_.warn(fmt::format("the trace ends here: {}", error.what()));
  }
}

}  // namespace weft::job
