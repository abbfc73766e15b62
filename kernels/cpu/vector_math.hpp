#pragma once

// Functions of vectors of float32 that Weft approximates itself.

#include <bit>
#include <cstdint>
#include <numbers>

#include "kernels/cpu/simd.hpp"
#include "kernels/element_math.hpp"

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

/// exp(x) for x up to 0. It is 0 where the result would not be a normal number, and keeps NaN.
inline Floats exp_of_negative(Floats x) {
  const Ints underflows = x < -87.0F;
  return underflows ? Floats{} : power_of_two(x * std::numbers::log2e_v<float>);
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

/// GELU or its derivative. The normal distribution function within it is off by under 3e-7.
inline Floats vector_gelu(Floats x, bool derivative) {
  const Floats bell = exp_of_negative(x * x * -0.5F);
  // A minimax fit of the probability beyond |x|, in the form of Abramowitz and Stegun's 26.2.17.
  const Floats t = 1 / multiply_add(x < 0 ? -x : x, splat(0.275F), splat(1));
  const Floats tail = bell * t *
                      polynomial(t, -0.114858873F, 0.45200097F, -0.330997134F, 0.333935355F,
                                 0.0421102312F, 0.117809456F);
  const Floats step = x < 0 ? tail : 1 - tail;
  return derivative ? multiply_add(x * static_cast<float>(gelu_density), bell, step) : x * step;
}

}  // namespace weft::kernels::cpu
