#pragma once

#include <chrono>
#include <optional>
#include <string_view>
#include <weft/federation.hpp>

#include "actors/job/common/run_control.hpp"
#include "monitoring/trace_file.hpp"

namespace weft::job {

/// The timeline of a federated run, which is written as the run goes.
class Trace {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Does nothing unless the run has a trace file. Throws if the file cannot be created, or exists
  /// and is not a trace. If a later write fails, the trace logs a warning, and the run goes on.
  explicit Trace(const RunControl& control);

  void add_round(const RoundResult& round, Time start);
  void add_failure(const RoundError& error, Time start);
  /// Adds a span for the coordinator's own work from `start` until now. It may overlap the next
  /// round.
  void add_task(std::string_view name, Time start);

 private:
  void flush();

  const RunControl& control_;
  std::optional<monitoring::TraceFile> file_;
};

}  // namespace weft::job
