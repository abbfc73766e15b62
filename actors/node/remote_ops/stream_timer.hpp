#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/core/time.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/ir/program.hpp"

namespace weft::actors {

/// Records how long one stream computes, by phase, and how long it waits for each peer's tensors.
class StreamTimer {
 public:
  /// What a request to the worker or the engine is for.
  struct Work {
    bool is_backward = false;
    double optimizer_fraction = 0;
  };

  /// Remembers the source line of an optimiser step's `commit`. A stream is not told what its ops
  /// are for, but all the ops of a step carry that line.
  void note_step(const detail::SourceRef& line);
  /// The fraction of a program's instructions that belong to optimiser steps.
  double optimizer_fraction(const detail::Program& program) const;

  void begin_work(Time now, Work work);
  /// Does nothing unless work has begun.
  void end_work(Time now);

  bool is_waiting() const { return waiting_since_.has_value(); }
  void begin_wait(Time now) { waiting_since_ = now; }
  /// Needs is_waiting().
  void end_wait(Time now, const std::string& peer);

 private:
  static monitoring::Series& busy(std::string_view phase) {
    return series(monitoring::Metric::node_busy, phase);
  }

  monitoring::Series& forward_ = busy("forward");
  monitoring::Series& backward_ = busy("backward");
  monitoring::Series& optimizer_ = busy("optimizer");
  std::map<std::string, monitoring::Series*> waits_;
  std::vector<detail::SourceRef> step_lines_;  ///< The latest is last.
  Work work_;
  std::optional<Time> working_since_;
  std::optional<Time> waiting_since_;
};

}  // namespace weft::actors
