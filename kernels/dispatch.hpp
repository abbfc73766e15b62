#pragma once

// From a kernel's type and kind to template arguments, for only the pairs that kernel.hpp allows.
// Each function calls a templated lambda, and throws an Error for any other pair.

#include <concepts>
#include <cstdint>
#include <string>
#include <weft/error.hpp>

#include "kernels/kernel.hpp"

namespace weft::kernels {

[[noreturn]] inline void unsupported(DType dtype) {
  throw Error("this kernel does not take " + std::string(to_string(dtype)));
}

/// Calls `body<T>()`. Booleans are handled as uint8, which saves a fifth of the code.
template <class Body>
void with_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::float32: return body.template operator()<float>();
    case DType::float64: return body.template operator()<double>();
    case DType::int64: return body.template operator()<std::int64_t>();
    case DType::uint8:
    case DType::boolean: return body.template operator()<std::uint8_t>();
  }
  unsupported(dtype);
}

/// Calls `body<T>()`.
template <class Body>
void with_floating(DType dtype, const Body& body) {
  if (dtype == DType::float32) return body.template operator()<float>();
  if (dtype == DType::float64) return body.template operator()<double>();
  unsupported(dtype);
}

/// Calls `body<T, Kind>()` if `kind` is among `Kinds`, and says whether it was.
template <class T, auto... Kinds, class Body>
bool with_kind(auto kind, const Body& body) {
  return ((kind == Kinds && (body.template operator()<T, Kinds>(), true)) || ...);
}

/// Calls `body<T, Kind>()`.
template <class Body>
void with_type_and_kind(DType dtype, Unary::Kind kind, const Body& body) {
  using K = Unary::Kind;
  with_type(dtype, [&]<class T>() {
    if (with_kind<T, K::neg, K::abs, K::sign, K::relu>(kind, body)) return;
    if constexpr (std::floating_point<T>) {
      if (with_kind<T, K::exp, K::log, K::sqrt, K::tanh, K::sigmoid>(kind, body)) return;
      if (with_kind<T, K::sin, K::cos, K::erf, K::log1p>(kind, body)) return;
      if (with_kind<T, K::floor, K::ceil, K::round, K::trunc>(kind, body)) return;
    }
    unsupported(dtype);
  });
}

/// Calls `body<T, Kind>()`.
template <class Body>
void with_type_and_kind(DType dtype, Binary::Kind kind, const Body& body) {
  using K = Binary::Kind;
  if (dtype == DType::boolean && kind == K::add) kind = K::maximum;  // True and true make 1, not 2.
  with_type(dtype, [&]<class T>() {
    if (with_kind<T, K::add, K::sub, K::mul, K::maximum, K::minimum>(kind, body)) return;
    if (with_kind<T, K::equal, K::not_equal, K::less, K::less_equal>(kind, body)) return;
    if constexpr (std::floating_point<T>) {
      if (with_kind<T, K::div, K::pow, K::gate>(kind, body)) return;
    }
    unsupported(dtype);
  });
}

}  // namespace weft::kernels
