#pragma once

// Parts of an array that share its memory.

#include "runtime/ir/array.hpp"

namespace weft::detail {

/// The elements from `offset` on, with the given shape.
inline Array view_of(const Array& array, std::int64_t offset, const Shape& shape) {
  const std::size_t bytes = static_cast<std::size_t>(offset) * size_of(array.spec.dtype);
  return {{array.spec.dtype, shape}, {array.memory, array.memory.get() + bytes}};
}

/// `count` rows, from row `first` on. The array must have at least one.
inline Array view_of_rows(const Array& array, std::int64_t first, std::int64_t count) {
  Shape shape = array.spec.shape;
  shape[0] = count;
  return view_of(array, array.spec.count() / std::int64_t{array.spec.shape[0]} * first, shape);
}

}  // namespace weft::detail
