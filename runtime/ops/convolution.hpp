#pragma once

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// Checks a convolution, and describes it. The batch size means nothing unless it is fixed.
kernels::Convolution convolution(const Settings& s, const Spec& x, const Spec& weight);

}  // namespace weft::detail
