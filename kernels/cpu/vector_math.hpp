#pragma once

// Functions of vectors of float32 that Weft approximates itself.

#include <bit>
#include <cstdint>
#include <numbers>

#include "kernels/cpu/simd.hpp"

namespace weft::kernels::cpu {

/// The coefficients go from the highest power down.
template <class... Rest>
Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = multiply_add(sum, x, splat(rest))), ...);
  return sum;
}

/// 2 to the power `x`, for `x` from -126 to 126.
inline Floats power_of_two(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // A sum with it has no bits after the point.
  const Floats shifted = x + rounder;
  const Ints whole = std::bit_cast<Ints>(shifted);  // In its low bits.
  const Floats fraction = x - (shifted - rounder);
  // A minimax fit from -0.5 to 0.5.
  const Floats power = polynomial(fraction, 1.53533707e-4F, 1.33988773e-3F, 9.61843692e-3F,
                                  5.55033237e-2F, 0.240226477F, std::numbers::ln2_v<float>, 1.0F);
  return power * std::bit_cast<Floats>(((whole + 127) & 0xFF) << 23);
}

/// Within 2 units in the last place. Eigen's is off by up to 7, which the gradient, 1 - tanh²,
/// magnifies.
inline Floats vector_tanh(Floats x) {
  const Ints sign = std::bit_cast<Ints>(x) & std::bit_cast<Ints>(splat(-0.0F));
  const auto size = std::bit_cast<Floats>(std::bit_cast<Ints>(x) ^ sign);

  // Near 0 the formula below would cancel, so this is a minimax fit up to 1.0625. It keeps a NaN.
  const Floats square = size * size;
  const Floats correction = polynomial(square, -0.000306463888F, 0.00212341081F, -0.00770888384F,
                                       0.0213318467F, -0.0538290218F, 0.133315846F, -0.333332568F);
  const Floats near_zero = multiply_add(size * square, correction, size);

  // From 10 on, the result rounds to 1.
  const Floats bounded = size < 10.0F ? size : splat(10);
  const Floats exponential = power_of_two(bounded * (2 * std::numbers::log2e_v<float>));
  const Floats elsewhere = 1.0F - (2.0F / (exponential + 1.0F));

  return std::bit_cast<Floats>(std::bit_cast<Ints>(size >= 1.0625F ? elsewhere : near_zero) | sign);
}

inline void tanh_of_floats(const float* in, float* out, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(out + i, vector_tanh(load(in + i)));
  if (i < count) store_first(out + i, vector_tanh(load_first(in + i, count - i)), count - i);
}

}  // namespace weft::kernels::cpu
