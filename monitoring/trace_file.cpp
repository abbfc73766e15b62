#include "monitoring/trace_file.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <utility>
#include <weft/error.hpp>

#include "runtime/base/json_text.hpp"

namespace weft::monitoring {
namespace {

constexpr std::string_view opening = R"([
{"ph":"M","pid":1,"name":"process_name","args":{"name":"coordinator"}},
{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{"name":"rounds"}},
{"ph":"M","pid":1,"tid":2,"name":"thread_name","args":{"name":"between rounds"}})";

bool holds_other_than_a_trace(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file) || std::filesystem::is_empty(file)) return false;
  std::string start(opening.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start != opening;
}

std::string describe_write_failure(const std::filesystem::path& file) {
  return fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(errno));
}

}  // namespace

TraceFile::TraceFile(std::filesystem::path file) : file_(std::move(file)) {
  if (holds_other_than_a_trace(file_)) {
    throw Error(fmt::format("--trace would replace {}, which is not a trace", file_.string()));
  }
  out_.open(file_, std::ios::binary);
  if (!out_ || !(out_ << opening << std::flush)) throw Error(describe_write_failure(file_));
}

TraceFile::~TraceFile() {
  out_ << unwritten_ << "\n]\n";
}

TraceFile::Track TraceFile::track_of(const std::string& node, Time start) {
  // Thread ids and process ids share one range, and the driver uses 1 and 2.
  const auto [entry, is_new] = processes_.try_emplace(node, processes_.size() + 3);
  if (is_new) {
    unwritten_ += fmt::format(
        ",\n"
        R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})",
        entry->second, detail::json_text(node));
  }
  return {entry->second, entry->second, start};
}

void TraceFile::add(const Track& track, std::string_view name, double begin, double end,
                    std::string_view arguments) {
  const double offset = std::chrono::duration<double>(track.start - origin_).count();
  const auto microseconds = [&](double time) { return std::llround(1e6 * (offset + time)); };
  unwritten_ += fmt::format(
      ",\n"
      R"({{"ph":"X","pid":{},"tid":{},"name":{},"ts":{},"dur":{},"args":{{{}}}}})",
      track.process, track.thread, detail::json_text(name), microseconds(begin),
      microseconds(end) - microseconds(begin), arguments);
}

std::string TraceFile::flush() {
  const std::string events = std::exchange(unwritten_, {});
  if (!out_ || out_ << events << std::flush) return "";
  return "the trace ends here: " + describe_write_failure(file_);
}

}  // namespace weft::monitoring
