#pragma once

// Chooses where a program is cut into stages. A cut is the position of the instruction that begins
// a stage.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "runtime/parallel/joined_program.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::detail {

/// What decides where the instructions of a joined program may run.
struct Placement {
  /// By instruction: whether it depends on both weights and rows, and so runs in one stage. Any
  /// other, such as a mask or the transpose of a weight, is computed by each stage that needs it.
  std::vector<bool> is_pinned;
  /// By instruction: for a pinned one, the position of a weight that it reads, if it reads any.
  std::vector<std::optional<std::size_t>> weight;
  /// By instruction: whether it must be in the stage of the one before it, since a `grad`
  /// differentiates both.
  std::vector<bool> is_joined;
};

Placement find_placement(const Program& program, const JoinedInputs& inputs);

/// The cuts before these modules. Throws if one is unknown, or they are out of order.
std::vector<std::size_t> cuts_at_modules(const Program& program, const JoinedInputs& inputs,
                                         const PlanData& model,
                                         const std::vector<std::string>& modules);

/// Cuts that give the stages about equal arithmetic, where few activations cross. Each stage has a
/// weight. Throws if the model has too few layers.
std::vector<std::size_t> balanced_cuts(const Program& program, const JoinedInputs& inputs,
                                       const PlanData& model, std::size_t stages);

}  // namespace weft::detail
