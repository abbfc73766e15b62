#pragma once

// The element types of tensors. Nothing here waits or throws, and threads may share a value as long
// as none of them changes it.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

/// The type of a tensor's elements. The numbers are stored in files, and never change.
enum class DType : std::uint8_t { float32 = 0, float64 = 1, int64 = 2, uint8 = 3, boolean = 4 };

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

constexpr bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64;
}

/// Bytes per element. A boolean is one byte, 0 or 1.
constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return 4;
    case DType::float64:
    case DType::int64: return 8;
    case DType::uint8:
    case DType::boolean: return 1;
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
  }
  return "unknown";
}

}  // namespace weft
