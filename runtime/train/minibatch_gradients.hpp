#pragma once

#include <memory>

#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// Plain training: each epoch goes through the rows once, and a step's gradient is that of the loss
/// of its batch. The config has been checked, and must outlive the result.
std::unique_ptr<GradientSource> minibatch_gradients(const TrainingConfig& config);

}  // namespace weft::detail
