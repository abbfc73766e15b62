#pragma once

// Moves the weights and the optimiser's state of a parallel run to and from its nodes.

#include <filesystem>

#include "actors/parallel/parallel_plan.hpp"
#include "actors/parallel/stage_group.hpp"
#include "runtime/parallel/parallel_checkpoint.hpp"

namespace weft::actors {

/// Gives each node the tensors of its stage: from `saved`, and otherwise the model's own. A tensor
/// that is mapped from a file is read there by the node, if it can.
void load_stages(StageGroup& group, const ParallelPlan& plan, const detail::WeightParts& saved);

/// Writes the parts of a checkpoint with this id, and returns how many there are.
std::size_t save_stages(StageGroup& group, const ParallelPlan& plan,
                        const std::filesystem::path& folder, const std::string& id);

/// The values of the weights that are not frozen.
detail::WeightParts fetch_weights(StageGroup& group, const ParallelPlan& plan);

}  // namespace weft::actors
