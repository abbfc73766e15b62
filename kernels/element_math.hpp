#pragma once

// What each kernel does to one element, written once for the host and for devices.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/geometry.hpp"
#include "kernels/half.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels {

template <class T>
constexpr bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// `x` in a type whose arithmetic wraps, if it is an integer.
template <class T>
constexpr auto wrapping(T x) {
  if constexpr (std::same_as<T, std::int64_t>) {
    return static_cast<std::uint64_t>(x);
  } else {
    return x;
  }
}

/// Whether a later `candidate` replaces `best` as the maximum so far. NaN counts as the greatest
/// value, and the first of equal values is kept.
template <class T>
constexpr bool beats(T candidate, T best) {
  // No short circuit, so that loops over this vectorise.
  return static_cast<bool>(!(candidate <= best) & !is_nan(best));
}

/// Whether Argsort puts the value `a`, from position `i`, before `b`, from position `j`.
template <class T>
constexpr bool sorts_before(bool descending, T a, std::int64_t i, T b, std::int64_t j) {
  if (beats(a, b)) return descending;
  return beats(b, a) ? !descending : i < j;
}

/// One element of Cast.
template <class To, class From>
constexpr To convert(From x) {
  if constexpr (Half<From>) {
    return convert<To>(x.widened());
  } else if constexpr (Half<To>) {
    return To::from(static_cast<float>(x));
  } else if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    constexpr From limit = 0x1p63;
    if (is_nan(x)) return 0;
    if (x >= limit) return static_cast<To>(std::numeric_limits<std::int64_t>::max());
    if (x <= -limit) return static_cast<To>(std::numeric_limits<std::int64_t>::min());
    return static_cast<To>(static_cast<std::int64_t>(x));
  } else {
    return static_cast<To>(x);
  }
}

/// The element that Fill writes, for the type that stores its dtype.
template <class T>
constexpr T fill_value(const Fill& fill) {
  if constexpr (std::floating_point<T>) {
    return static_cast<T>(fill.real);
  } else {
    return fill.dtype == DType::boolean ? T{fill.integer != 0} : static_cast<T>(fill.integer);
  }
}

// GELU(x) is x * step(x). The step is the normal distribution function, whose slope is
// gelu_density * exp(-x^2 / 2), or else (1 + tanh(gelu_scale * (x + gelu_cubic * x^3))) / 2.
inline constexpr double gelu_scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_density = gelu_scale / 2;
inline constexpr double gelu_cubic = 0.044715;

template <class T>
constexpr T exact_gelu(T x, bool derivative) {
  const T step = std::erfc(x * T{-0.5} * std::numbers::sqrt2_v<T>) / 2;
  return derivative ? step + (x * static_cast<T>(gelu_density) * std::exp(x * x / -2)) : x * step;
}

/// `x` is a number or a vector of the type `T`, and `tanh` takes such a one.
template <class T, class X, class Tanh>
constexpr X approximate_gelu(X x, bool derivative, const Tanh& tanh) {
  const auto scale = static_cast<T>(gelu_scale);
  const X square = x * x * static_cast<T>(gelu_scale * gelu_cubic);
  const X t = tanh(x * (scale + square));
  const X step = (t + T{1}) * T{0.5};
  return derivative ? step + (x * step * (T{1} - t) * (scale + (square * T{3}))) : x * step;
}

/// One element of Unary.
template <Unary::Kind Op, class T>
constexpr T unary(T x) {
  using Kind = Unary::Kind;
  // clang-format off
  if constexpr (Op == Kind::neg) return static_cast<T>(-wrapping(x));
  else if constexpr (Op == Kind::abs && std::floating_point<T>) return std::fabs(x);
  else if constexpr (Op == Kind::abs) return T{0} > x ? unary<Kind::neg>(x) : x;
  else if constexpr (Op == Kind::sign) return x > 0 ? T{1} : T{0} > x ? static_cast<T>(-1) : T{0};
  else if constexpr (Op == Kind::relu) return T{0} > x ? T{0} : x;
  else if constexpr (Op == Kind::gelu || Op == Kind::gelu_derivative)
    return exact_gelu(x, Op == Kind::gelu_derivative);
  else if constexpr (Op == Kind::tanh_gelu || Op == Kind::tanh_gelu_derivative)
    return approximate_gelu<T>(x, Op == Kind::tanh_gelu_derivative, [](T y) { return std::tanh(y); });
  else if constexpr (Op == Kind::exp) return std::exp(x);
  else if constexpr (Op == Kind::log) return std::log(x);
  else if constexpr (Op == Kind::sqrt) return std::sqrt(x);
  else if constexpr (Op == Kind::tanh) return std::tanh(x);
  else if constexpr (Op == Kind::sigmoid) return 1 / (1 + std::exp(-x));
  else if constexpr (Op == Kind::sin) return std::sin(x);
  else if constexpr (Op == Kind::cos) return std::cos(x);
  else if constexpr (Op == Kind::erf) return std::erf(x);
  else if constexpr (Op == Kind::log1p) return std::log1p(x);
  else if constexpr (Op == Kind::floor) return std::floor(x);
  else if constexpr (Op == Kind::ceil) return std::ceil(x);
  else if constexpr (Op == Kind::round) return std::rint(x);
  else if constexpr (Op == Kind::trunc) return std::trunc(x);
  else if constexpr (Op == Kind::atan) return std::atan(x);
  else static_assert(Op == Kind::count, "this kind of kernel has no formula");
  // clang-format on
}

/// One element of Binary: a T, or a bool for comparisons.
template <Binary::Kind Op, class T>
constexpr auto binary(T a, T b) {
  using Kind = Binary::Kind;
  // clang-format off
  if constexpr (Op == Kind::add) return static_cast<T>(wrapping(a) + wrapping(b));
  else if constexpr (Op == Kind::sub) return static_cast<T>(wrapping(a) - wrapping(b));
  else if constexpr (Op == Kind::mul) return static_cast<T>(wrapping(a) * wrapping(b));
  else if constexpr (Op == Kind::maximum) return is_nan(b) ? b : b > a ? b : a;
  else if constexpr (Op == Kind::minimum) return is_nan(b) ? b : b < a ? b : a;
  else if constexpr (Op == Kind::div) return a / b;
  else if constexpr (Op == Kind::pow) return b == 2 ? a * a : std::pow(a, b);
  else if constexpr (Op == Kind::gate) return b <= 0 ? T{0} : a;
  else if constexpr (Op == Kind::equal) return a == b;
  else if constexpr (Op == Kind::not_equal) return a != b;
  else if constexpr (Op == Kind::less) return a < b;
  else if constexpr (Op == Kind::less_equal) return a <= b;
  else static_assert(Op == Kind::count, "this kind of kernel has no formula");
  // clang-format on
}

/// The argmax of a pooling window, as an offset in `image`, or -1 if the window is all padding.
template <class T>
constexpr std::int64_t pooling_argmax(const Window& window, const T* image, std::int64_t out_row,
                                      std::int64_t out_column) {
  const Range row_taps = taps_inside(window, 0, out_row);
  const Range column_taps = taps_inside(window, 1, out_column);
  std::int64_t winner = -1;
  T best = 0;
  for (std::int64_t i = row_taps.begin; i < row_taps.end; ++i) {
    const std::int64_t row = input_position(window, 0, out_row, i) * window.in[1];
    for (std::int64_t j = column_taps.begin; j < column_taps.end; ++j) {
      const std::int64_t at = row + input_position(window, 1, out_column, j);
      if (winner < 0 || beats(image[at], best)) {
        winner = at;
        best = image[at];
      }
    }
  }
  return winner;
}

/// The position that `indices` holds for (o, j, i), not yet checked.
constexpr std::int64_t index_at(const Indices& indices, std::int64_t o, std::int64_t j,
                                std::int64_t i) {
  return indices
      .data[(o * indices.strides[0]) + (j * indices.strides[1]) + (i * indices.strides[2])];
}

}  // namespace weft::kernels
