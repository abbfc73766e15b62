#pragma once

// The two 16-bit storage types, and their conversions from and to float, for the host and for
// devices. Narrowing rounds to the nearest value, and halves to the even one.

#include <bit>
#include <concepts>
#include <cstdint>

namespace weft::kernels {

/// The upper half of a float.
struct Bfloat16 {
  std::uint16_t bits;

  static constexpr Bfloat16 from(float x) {
    const auto word = std::bit_cast<std::uint32_t>(x);
    if ((word & 0x7FFF'FFFFU) > 0x7F80'0000U) return {0x7FC0};  // NaN.
    return {static_cast<std::uint16_t>((word + 0x7FFFU + ((word >> 16U) & 1U)) >> 16U)};
  }
  constexpr float widened() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

/// IEEE 754's binary16.
struct Float16 {
  std::uint16_t bits;

  static constexpr Float16 from(float x) {
    const auto word = std::bit_cast<std::uint32_t>(x);
    const std::uint32_t size = word & 0x7FFF'FFFFU;
    std::uint32_t rest = 0;
    if (size > 0x7F80'0000U) {
      rest = 0x7E00;  // NaN.
    } else if (size >= std::bit_cast<std::uint32_t>(0x1p16F)) {
      rest = 0x7C00;  // Infinity.
    } else if (size < std::bit_cast<std::uint32_t>(0x1p-14F)) {
      // Floats near 0.5 are as far apart as subnormal halves are, so the addition rounds.
      rest = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) -
             std::bit_cast<std::uint32_t>(0.5F);
    } else {
      rest = (size - exponent_shift + 0xFFFU + ((size >> 13U) & 1U)) >> 13U;
    }
    return {static_cast<std::uint16_t>(((word >> 16U) & 0x8000U) | rest)};
  }

  constexpr float widened() const {
    const std::uint32_t rest = bits & 0x7FFFU;
    const std::uint32_t normal = (rest << 13U) + (rest >= 0x7C00 ? 2 : 1) * exponent_shift;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
    return std::bit_cast<float>(((bits & 0x8000U) << 16U) | (rest < 0x400 ? subnormal : normal));
  }

  /// The difference of the two formats' exponent biases, at the place of a float's exponent.
  static constexpr std::uint32_t exponent_shift = (127U - 15U) << 23U;
};

template <class T>
concept Half = std::same_as<T, Bfloat16> || std::same_as<T, Float16>;

}  // namespace weft::kernels
