#pragma once

// PyTorch's type promotion. An op's inputs all have one type, so promotion appears in a plan as
// casts.

#include <weft/tensor.hpp>

namespace weft::detail {

/// The later of the two types in the order bool, uint8, int64, float32, float64.
DType wider(DType a, DType b);

/// The type of a tensor operand. A number counts as bool, int64 or float32.
DType type_of(const Operand& operand);

/// The wider type, except that within a category (bool, integer, floating) a tensor with axes
/// prevails over one without, and any tensor over a number.
DType result_type(const Operand& a, const Operand& b);

/// A tensor converted to `dtype`, or a number as a tensor without axes at `place`.
Tensor as_tensor(const Operand& operand, DType dtype, const Place& place, Caller at);

}  // namespace weft::detail
