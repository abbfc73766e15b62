#pragma once

// The element types of tensors. Nothing here waits or throws, and threads may share a value as long
// as none of them changes it.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

/// The type of a tensor's elements. The numbers are stored in files, and never change.
enum class DType : std::uint8_t {
  float32 = 0,
  float64 = 1,
  int64 = 2,
  uint8 = 3,
  boolean = 4,
  // Storage types, which keep frozen weights small. Such a tensor can be saved, moved, rearranged,
  // indexed and converted. Arithmetic on it is done in float32, and it gets no gradient.
  bfloat16 = 5,
  float16 = 6,
};

/// The C++ types that a tensor can hold.
template <class T>
concept Element =
    std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int64_t> ||
    std::same_as<T, std::uint8_t> || std::same_as<T, bool>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : std::same_as<T, std::int64_t> ? DType::int64
                                  : std::same_as<T, std::uint8_t> ? DType::uint8
                                                                  : DType::boolean;

/// Whether it is float32 or float64, the types through which gradients flow.
constexpr bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64;
}

/// Whether it is bfloat16 or float16.
constexpr bool is_half(DType dtype) {
  return dtype == DType::bfloat16 || dtype == DType::float16;
}

/// Bytes per element. A boolean is one byte, 0 or 1.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return 4;
    case DType::float64:
    case DType::int64: return 8;
    case DType::uint8:
    case DType::boolean: return 1;
    case DType::bfloat16:
    case DType::float16: return 2;
  }
  return 0;
}

constexpr std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float32";
    case DType::float64: return "float64";
    case DType::int64: return "int64";
    case DType::uint8: return "uint8";
    case DType::boolean: return "bool";
    case DType::bfloat16: return "bfloat16";
    case DType::float16: return "float16";
  }
  return "unknown";
}

}  // namespace weft
