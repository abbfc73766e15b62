#pragma once

#include <span>
#include <weft/interceptor.hpp>

#include "runtime/autograd/function.hpp"

namespace weft::detail {

/// Records a call in the autograd graph: sets the history of its outputs, and adds it to the usage
/// log for the next backward pass.
void record(const Call& call, std::span<const Tensor> outputs);

}  // namespace weft::detail
