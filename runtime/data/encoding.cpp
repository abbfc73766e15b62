#include "runtime/data/encoding.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "kernels/half.hpp"

namespace weft::data {

float from_half(std::uint16_t bits) {
  return kernels::Float16{bits}.widened();
}

namespace {

float from_bfloat(std::uint16_t bits) {
  return kernels::Bfloat16{bits}.widened();
}

template <class From, class To, class Convert = std::identity>
void convert(std::span<const std::byte> in, std::byte* out, Convert function = {}) {
  for (std::size_t i = 0; i < in.size() / sizeof(From); ++i) {
    From stored{};
    std::memcpy(&stored, &in[i * sizeof(From)], sizeof(From));
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number, and keeps its sign.
    const auto value = static_cast<To>(function(stored));
    std::memcpy(out + i * sizeof(To), &value, sizeof(To));
  }
}

bool fits_int64(std::span<const std::byte> in) {
  for (std::size_t top = 7; top < in.size(); top += 8) {
    if (in[top] >= std::byte{0x80}) return false;
  }
  return true;
}

}  // namespace

std::size_t Encoding::width() const {
  using enum Number;
  switch (number) {
    case boolean:
    case u8:
    case i8: return 1;
    case u16:
    case i16:
    case f16:
    case bf16: return 2;
    case u32:
    case i32:
    case f32: return 4;
    case u64:
    case i64:
    case f64: break;
  }
  return 8;
}

DType Encoding::dtype() const {
  using enum Number;
  switch (number) {
    case boolean: return DType::boolean;
    case u8: return DType::uint8;
    case f16:
    case bf16:
    case f32: return DType::float32;
    case f64: return DType::float64;
    default: return DType::int64;
  }
}

Number number_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return Number::f32;
    case DType::float64: return Number::f64;
    case DType::int64: return Number::i64;
    case DType::uint8: return Number::u8;
    case DType::bfloat16: return Number::bf16;
    case DType::float16: return Number::f16;
    case DType::boolean: break;
  }
  return Number::boolean;
}

bool decode(Encoding encoding, std::span<std::byte> in, std::byte* out) {
  const std::size_t width = encoding.width();
  if (encoding.big_endian && width > 1) {
    for (std::size_t i = 0; i < in.size(); i += width) std::ranges::reverse(in.subspan(i, width));
  }
  using enum Number;
  if (encoding.number == u64 && !fits_int64(in)) return false;
  switch (encoding.number) {
    case boolean: convert<std::uint8_t, bool>(in, out); break;
    case u16: convert<std::uint16_t, std::int64_t>(in, out); break;
    case u32: convert<std::uint32_t, std::int64_t>(in, out); break;
    case i8: convert<std::int8_t, std::int64_t>(in, out); break;
    case i16: convert<std::int16_t, std::int64_t>(in, out); break;
    case i32: convert<std::int32_t, std::int64_t>(in, out); break;
    case f16: convert<std::uint16_t, float>(in, out, from_half); break;
    case bf16: convert<std::uint16_t, float>(in, out, from_bfloat); break;
    case u8:
    case u64:
    case i64:
    case f32:
    case f64: std::ranges::copy(in, out); break;
  }
  return true;
}

}  // namespace weft::data
