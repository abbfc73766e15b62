#pragma once

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// Validates a convolution's attributes and inputs, and returns the kernel's description of it. The
/// batch size in the result is meaningful only if that of `x` is fixed.
kernels::Convolution convolution(const Settings& s, const Spec& x, const Spec& weight);

}  // namespace weft::detail
