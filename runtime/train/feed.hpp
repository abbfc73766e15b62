#pragma once

// How stored rows become a plan's input.

#include <string_view>
#include <weft/tensor.hpp>

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// Throws unless rows of the spec `stored` can feed `port`, whose first axis is the batch. They can
/// if their shapes agree but for axes of length 1, or if one is the other laid flat, and if no
/// fraction would be lost.
void check_feed(const Spec& stored, const Spec& port, std::string_view what);

/// A batch of such rows, in the port's type and shape.
Tensor feed(const Tensor& rows, const Spec& port);

}  // namespace weft::detail
