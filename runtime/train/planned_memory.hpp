#pragma once

#include <cstddef>
#include <optional>
#include <weft/row_source.hpp>

#include "runtime/train/step_runner.hpp"

namespace weft::detail {

/// The memory that a Trainer with these arguments takes on a GPU, for the largest batch of `rows`,
/// and for evaluating on `held` between rounds: the weights, the optimiser's state, a batch, and
/// the compiled programs' workspace. It leaves out the kernels' own scratch memory, and a dataset
/// that is kept on the GPU because there is room.
///
/// It compiles the step, but reads no row, and neither allocates nor computes on the GPU.
std::size_t planned_gpu_bytes(const TrainingConfig& config, const kernels::Backend& gpu,
                              const GradientCorrection& correction, std::optional<double> dp_clip,
                              const RowSource& rows, const std::optional<RowSource>& held);

/// The same for a job that only evaluates.
std::size_t planned_gpu_bytes(const TrainingConfig& config, const kernels::Backend& gpu,
                              const RowSource& held);

}  // namespace weft::detail
