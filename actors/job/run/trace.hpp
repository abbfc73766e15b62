#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <weft/federation.hpp>

#include "actors/job/common/descriptor.hpp"
#include "actors/job/common/run_control.hpp"

namespace weft::job {

/// A timeline of a run by the coordinator's clock, in the JSON trace format of Chrome and Perfetto.
/// It is written as the run goes, and both viewers can open it even if the run was killed.
class Trace {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Does nothing unless the run has a trace file. Throws if the file cannot be created, or exists
  /// and is not a trace. If a later write fails, the trace logs a warning, and the run goes on.
  explicit Trace(const RunControl& control);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  void add_round(const RoundResult& round, Time start);
  void add_failure(const RoundError& error, Time start);
  /// Adds a span for the coordinator's own work from `start` until now. It may overlap the next
  /// round.
  void add_task(std::string_view name, Time start);

 private:
  /// The trace's process id for a node. For a new node, appends the event that names it to
  /// `events`.
  std::size_t process_of(const std::string& node, std::string& events);
  void write(const std::string& text);

  const RunControl& control_;
  std::optional<Descriptor> file_;
  std::string failure_;
  Time origin_ = std::chrono::steady_clock::now();
  std::map<std::string, std::size_t> processes_;
};

}  // namespace weft::job
