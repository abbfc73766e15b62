#pragma once

// Splits a program with its gradients into phases that run at different times: forward, the
// gradients that an earlier stage waits for, and those of the weights.

#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// What a phase must compute. The ids are those of the whole program.
struct PhaseGoal {
  std::vector<Id> outputs;
  /// The inputs that the first outputs overwrite, as sums over the micro-batches do.
  std::vector<Id> updated;
};

struct Phase {
  Program program;
  /// Its inputs and outputs, as ids of the whole program. The outputs are those of the goal, and
  /// then the values that later phases read.
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  std::vector<Id> expiring;  ///< Its inputs and outputs that no later phase reads.
};

/// Each instruction runs in the first phase that needs it. But one that costs nothing beside the op
/// that reads it, such as a constant or a reshape, runs in each such phase.
std::vector<Phase> split_into_phases(const Program& program, const std::vector<PhaseGoal>& goals);

}  // namespace weft::detail
