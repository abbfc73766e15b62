#include "runtime/ops/helpers.hpp"

#include <algorithm>
#include <utility>
#include <weft/interceptor.hpp>

namespace weft::detail {

std::string to_string(const Integers& integers) {
  // The list may come from a peer and be of any length, so only its start is printed.
  const std::size_t count = std::min(integers.size(), 2 * Shape::max_rank);
  std::string text = "[";
  for (std::size_t i = 0; i < count; ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", integers[i]);
  }
  return text + (count < integers.size() ? ", ...]" : "]");
}

void require_floating(const Spec& spec) {
  require(is_floating(spec.dtype), "needs a floating type, and got {}", spec);
}

void require_same_type(const Spec& a, const Spec& b) {
  require(a.dtype == b.dtype, "{} and {} differ in type", a, b);
}

std::size_t require_axis(std::int64_t axis, const Shape& shape) {
  require(axis >= 0 && axis < rank_of(shape), "axis {} is out of range for {}", axis, shape);
  return static_cast<std::size_t>(axis);
}

bool require_flag(std::int64_t flag) {
  require(flag == 0 || flag == 1, "a flag must be 0 or 1, and is {}", flag);
  return flag == 1;
}

void Check::floating(DType dtype) const {
  (*this)(is_floating(dtype), "needs a floating type, and got {}", dtype);
}

std::int64_t Check::axis(std::int64_t axis, const Shape& shape, std::int64_t more) const {
  const std::int64_t rank = rank_of(shape) + more;
  (*this)(std::cmp_less_equal(rank, Shape::max_rank), "{} has as many axes as a tensor can", shape);
  (*this)(axis >= -rank && axis < rank, "axis {} is out of range for {}", axis, shape);
  return axis < 0 ? axis + rank : axis;
}

Tensor apply(Op op, std::vector<Tensor> inputs, Attributes attributes, Caller at) {
  return std::move(dispatch({op, std::move(inputs), std::move(attributes), {}, at}).at(0));
}

Shape part_of(const Shape& shape, std::size_t first, std::size_t stop) {
  Shape part;
  for (std::size_t i = first; i < stop; ++i) part.push_back(shape[i]);
  return part;
}

Shape spliced(const Shape& shape, std::size_t first, std::size_t stop, const Shape& middle) {
  Shape result = part_of(shape, 0, first);
  for (const Dim& length : middle) result.push_back(length);
  for (std::size_t i = stop; i < shape.rank(); ++i) result.push_back(shape[i]);
  return result;
}

Shape with_length(Shape shape, std::size_t axis, Dim length) {
  shape[axis] = length;
  return shape;
}

std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  Shape common = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (std::size_t i = 0; i < shorter.rank(); ++i) {
    Dim& length = common[common.rank() - shorter.rank() + i];
    if (length == one) length = shorter[i];
    if (shorter[i] != one && shorter[i] != length) return std::nullopt;
  }
  return common;
}

kernels::Grid grid_of(const Shape& shape) {
  kernels::Grid grid{static_cast<int>(shape.rank())};
  std::copy(shape.begin(), shape.end(), grid.sizes.begin());
  return grid;
}

kernels::Extents dense_strides(const Shape& shape) {
  kernels::Extents strides{};
  std::int64_t stride = 1;
  for (std::size_t i = shape.rank(); i-- > 0;) {
    strides[i] = stride;
    stride *= std::int64_t{shape[i]};
  }
  return strides;
}

kernels::Strided read_as(const Array& array, const Shape& shape) {
  const Shape& own = array.spec.shape;
  const kernels::Extents dense = dense_strides(own);
  kernels::Strided strided{array.data()};
  for (std::size_t i = 0; i < own.rank(); ++i) {
    const std::size_t axis = shape.rank() - own.rank() + i;
    if (own[i] == shape[axis]) strided.strides[axis] = dense[i];
  }
  return strided;
}

kernels::Axis axis_of(const Shape& shape, std::size_t first, std::size_t stop) {
  kernels::Axis axis;
  for (std::size_t i = 0; i < first; ++i) axis.outer *= std::int64_t{shape[i]};
  for (std::size_t i = first; i < stop; ++i) axis.length *= std::int64_t{shape[i]};
  for (std::size_t i = stop; i < shape.rank(); ++i) axis.inner *= std::int64_t{shape[i]};
  return axis;
}

}  // namespace weft::detail
