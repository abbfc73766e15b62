#pragma once

#include <span>
#include <weft/interceptor.hpp>

#include "runtime/autograd/function.hpp"

namespace weft::detail {

/// Gives the outputs of a call their history, and logs it for the next pass.
void record(const Call& call, std::span<const Tensor> outputs);

}  // namespace weft::detail
