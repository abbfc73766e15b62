#pragma once

#include <memory>

#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// Training without differential privacy: each epoch goes through the rows once, and a step's
/// gradient is that of its batch's loss. The config must have been checked, and must outlive the
/// result.
std::unique_ptr<GradientSource> minibatch_gradients(const TrainingConfig& config);

}  // namespace weft::detail
