#pragma once

// Turns a kernel's run-time dtype and kind into template arguments. Each function calls a templated
// lambda for the combinations that kernel.hpp allows, and throws an Error for any other.

#include <concepts>
#include <cstdint>
#include <string>
#include <weft/error.hpp>

#include "kernels/half.hpp"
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
    case DType::bfloat16:
    case DType::float16: break;
  }
  unsupported(dtype);
}

/// The same, with the storage types too, for a kernel that only moves or converts elements.
template <class Body>
void with_stored_type(DType dtype, const Body& body) {
  if (dtype == DType::bfloat16) return body.template operator()<Bfloat16>();
  if (dtype == DType::float16) return body.template operator()<Float16>();
  with_type(dtype, body);
}

/// Calls `body<T>()`.
template <class Body>
void with_floating(DType dtype, const Body& body) {
  if (dtype == DType::float32) return body.template operator()<float>();
  if (dtype == DType::float64) return body.template operator()<double>();
  unsupported(dtype);
}

/// Calls `body<kind>()`, for any kind of Unary or Binary.
template <class Kind, class Body, std::size_t Number = 0>
void with_kind(Kind kind, const Body& body) {
  constexpr auto candidate = static_cast<Kind>(Number);
  if constexpr (candidate == Kind::count) {
    throw Error("there is no such kernel");
  } else if (kind == candidate) {
    body.template operator()<candidate>();
  } else {
    with_kind<Kind, Body, Number + 1>(kind, body);
  }
}

/// Calls `body<T, Op>()` if the kernel takes that type.
template <class Kernel, class T, class Body>
struct IfTypeFits {
  DType dtype;
  const Body& body;

  template <typename Kernel::Kind Op>
  void operator()() const {
    if constexpr (std::floating_point<T> || !Kernel::needs_floating(Op)) {
      body.template operator()<T, Op>();
    } else {
      unsupported(dtype);
    }
  }
};

/// Calls `body<T, Kind>()`.
template <class Body>
void with_type_and_kind(DType dtype, Unary::Kind kind, const Body& body) {
  with_type(dtype, [&]<class T>() { with_kind(kind, IfTypeFits<Unary, T, Body>{dtype, body}); });
}

/// Calls `body<T, Kind>()`.
template <class Body>
void with_type_and_kind(DType dtype, Binary::Kind kind, const Body& body) {
  // Adding booleans is a logical or: true + true must give 1, not 2.
  if (dtype == DType::boolean && kind == Binary::Kind::add) kind = Binary::Kind::maximum;
  with_type(dtype, [&]<class T>() { with_kind(kind, IfTypeFits<Binary, T, Body>{dtype, body}); });
}

}  // namespace weft::kernels
