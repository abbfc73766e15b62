#pragma once

// What the families of ops share: checks, calls, and the geometry of kernels.

#include <fmt/core.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>
#include <weft/ops.hpp>

#include "runtime/ops/op_table.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {

using Integers = std::vector<std::int64_t>;
using Kind = Definition::Kind;
using Keeps = Definition::Keeps;

/// Compare lengths with this: `length == 1` would throw for a free one.
inline constexpr Dim one{1};

// Checks. A message is only put together if its check fails.

std::string to_string(const Integers& integers);

template <class T>
auto shown(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::convertible_to<T, std::string_view>) {
    return value;
  } else {
    return to_string(value);
  }
}

template <class... Args>
using Message = fmt::format_string<decltype(shown(std::declval<const Args&>()))...>;

/// For an op's rule, whose errors get their op and line later.
template <class... Args>
void require(bool ok, Message<Args...> message, const Args&... args) {
  if (!ok) throw Error(fmt::format(message, shown(args)...));
}

void require_floating(const Spec& spec);
void require_same_type(const Spec& a, const Spec& b);
/// Returns the axis, which may not be negative.
std::size_t require_axis(std::int64_t axis, const Shape& shape);
/// Returns an integer attribute that must be 0 or 1.
bool require_flag(std::int64_t flag);

/// For a public function's own checks, whose errors name it and its caller's line.
struct Check {
  std::string_view function;
  Caller at;

  template <class... Args>
  void operator()(bool ok, Message<Args...> message, const Args&... args) const {
    if (!ok) fail(fmt::format("{}: {}", function, fmt::format(message, shown(args)...)), at);
  }

  void floating(DType dtype) const;
  /// An axis of `shape`, or of one with `more` axes, counted from the front.
  std::int64_t axis(std::int64_t axis, const Shape& shape, std::int64_t more = 0) const;
};

// Calls.

/// Dispatches an op that has inputs, and one output.
Tensor apply(Op op, std::vector<Tensor> inputs, Attributes attributes = {}, Caller at = Caller());

/// weft::full, except that an integer that does not fit wraps.
Tensor constant(const Shape& shape, const Scalar& number, DType dtype, const Place& place,
                Caller at);

/// Whether `dtype` holds `number` without wrapping.
bool fits(const Scalar& number, DType dtype);

/// A reshape, or `x` itself if it has that shape. Not for results, which must be new handles.
Tensor shaped(const Tensor& x, const Shape& shape);

/// b <= 0 ? 0 : a
Tensor gate(const Tensor& a, const Tensor& b);

// Shapes.

inline std::int64_t rank_of(const Shape& shape) {
  return static_cast<std::int64_t>(shape.rank());
}

/// The axes from `first` up to `stop`.
Shape part_of(const Shape& shape, std::size_t first, std::size_t stop);

/// `shape`, with `middle` in place of the axes from `first` up to `stop`.
Shape spliced(const Shape& shape, std::size_t first, std::size_t stop, const Shape& middle);

/// `shape`, with another length along one axis.
Shape with_length(Shape shape, std::size_t axis, Dim length);

/// The shape that both broadcast to, if there is one.
std::optional<Shape> common_shape(const Shape& a, const Shape& b);

// Geometry, of fixed shapes.

kernels::Grid grid_of(const Shape& shape);
kernels::Extents dense_strides(const Shape& shape);
/// Reads `array` as if it were broadcast to `shape`.
kernels::Strided read_as(const Array& array, const Shape& shape);
/// The axes from `first` up to `stop`, as one.
kernels::Axis axis_of(const Shape& shape, std::size_t first, std::size_t stop);

}  // namespace weft::detail
