#pragma once

// Helpers for the files that define ops: argument checks, dispatch, shapes and kernel geometry.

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

/// The length 1, for comparisons: `length == 1` converts to an integer, which throws for a free
/// length.
inline constexpr Dim one{1};

// Checks. An error message is formatted only if its check fails.

std::string to_string(const Integers& integers);

/// Converts an argument of an error message to something that fmt can format.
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

/// Throws an Error unless `ok`. Meant for an op's `infer` function, whose callers add the op's name
/// and the source line to the message.
template <class... Args>
void require(bool ok, Message<Args...> message, const Args&... args) {
  if (!ok) throw Error(fmt::format(message, shown(args)...));
}

/// A random key is int64[]. In a micro-batch it is int64[5]: the key, and a kernels::RowWindow.
void require_random_key(const Spec& key);

void require_floating(const Spec& spec);
void require_same_type(const Spec& a, const Spec& b);
/// Returns the axis, which may not be negative.
std::size_t require_axis(std::int64_t axis, const Shape& shape);
/// Returns an integer attribute that must be 0 or 1.
bool require_flag(std::int64_t flag);

/// Checks the arguments of a public function. Its errors name the function and the caller's line.
struct Check {
  std::string_view function;
  Caller at;

  template <class... Args>
  void operator()(bool ok, Message<Args...> message, const Args&... args) const {
    if (!ok) fail(fmt::format("{}: {}", function, fmt::format(message, shown(args)...)), at);
  }

  void floating(DType dtype) const;
  /// Checks an axis, which may be negative, against the rank of `shape` plus `more`. Returns the
  /// axis counted from the front.
  std::int64_t axis(std::int64_t axis, const Shape& shape, std::int64_t more = 0) const;
};

// Calling ops.

/// Dispatches an op that has inputs, and one output.
Tensor apply(Op op, std::vector<Tensor> inputs, Attributes attributes = {}, Caller at = Caller());

/// weft::full, except that an integer that does not fit wraps.
Tensor constant(const Shape& shape, const Scalar& number, DType dtype, const Place& place,
                Caller at);

/// Whether `dtype` holds `number` without wrapping.
bool fits(const Scalar& number, DType dtype);

/// Reshapes `x`, or returns the same handle if it already has that shape. Do not use it for the
/// result of a public function, which must be a new handle.
Tensor shaped(const Tensor& x, const Shape& shape);

/// `b <= 0 ? 0 : a`, element by element. It is the backward of relu.
Tensor gate(const Tensor& a, const Tensor& b);

/// Dropout with the given random numbers.
Tensor drop(const Tensor& x, double p, const Tensor& key, std::int64_t stream);

/// The first `count` positions along an axis, whose length may be free or the batch size.
Tensor first_along(const Tensor& x, std::int64_t axis, const Dim& count);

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

// Kernel geometry. The shapes must be fixed.

kernels::Grid grid_of(const Shape& shape);
kernels::Extents dense_strides(const Shape& shape);
/// Reads `array` as if it were broadcast to `shape`.
kernels::Strided read_as(const Array& array, const Shape& shape);
/// Views `shape` as [outer, length, inner], where `length` merges the axes from `first` up to
/// `stop`.
kernels::Axis axis_of(const Shape& shape, std::size_t first, std::size_t stop);

}  // namespace weft::detail
