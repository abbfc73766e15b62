#pragma once

// How files store numbers, and how those become a tensor's elements.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <weft/dtype.hpp>

namespace weft::data {

static_assert(std::endian::native == std::endian::little, "files are written as memory holds them");

/// The element types that a file can store.
enum class Number : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64
};

struct Encoding {
  Number number = Number::u8;
  bool big_endian = false;

  /// Bytes per element in the file.
  std::size_t width() const;
  /// The narrowest of Weft's types that holds its values.
  DType dtype() const;
};

/// Converts an IEEE 754 half-precision (binary16) number to float.
float from_half(std::uint16_t bits);

/// The file element type that a tensor of this type is written as.
Number number_of(DType dtype);

/// Converts the whole elements in `in` to `encoding.dtype()`, into `out`. May overwrite `in`.
/// Returns false if a uint64 is too large for an int64.
[[nodiscard]] bool decode(Encoding encoding, std::span<std::byte> in, std::byte* out);

}  // namespace weft::data
