#pragma once

// The numbers of SecretNormal, written once for the host and for devices: the key stream of
// ChaCha20 (RFC 8439), through the Box-Muller transform. No branch or address depends on the key,
// which also lets the CPU vectorise them.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace weft::kernels {

/// Each block of the key stream has 16 words, and four words give two numbers.
inline constexpr std::int64_t normals_per_block = 8;

/// `Word` is a uint32, or a vector of them, for several blocks at once.
template <class Word>
using ChachaBlock = std::array<Word, 16>;

/// The word of the input that holds the low half of the block's number.
inline constexpr std::size_t chacha_counter = 12;

/// The cipher's input. The block's number takes the RFC's counter and the first word of its nonce,
/// and the stream takes the other two. `key` is the 32 bytes, read as little-endian integers.
constexpr ChachaBlock<std::uint32_t> chacha_input(const std::int64_t* key, std::uint64_t stream,
                                                  std::uint64_t block) {
  ChachaBlock<std::uint32_t> words{0x61707865, 0x3320646E, 0x79622D32, 0x6B206574};
  for (std::size_t i = 0; i < 6; ++i) {
    const std::uint64_t both = i < 4 ? static_cast<std::uint64_t>(key[i]) : i == 4 ? block : stream;
    words[4 + (2 * i)] = static_cast<std::uint32_t>(both);
    words[5 + (2 * i)] = static_cast<std::uint32_t>(both >> 32U);
  }
  return words;
}

template <class Word>
constexpr void chacha_quarter_round(Word& a, Word& b, Word& c, Word& d) {
  const auto mix = [](Word& sum, const Word& term, Word& target, unsigned shift) {
    sum += term;
    target ^= sum;
    target = (target << shift) | (target >> (32 - shift));
  };
  mix(a, b, d, 16);
  mix(c, d, b, 12);
  mix(a, b, d, 8);
  mix(c, d, b, 7);
}

template <class Word>
constexpr ChachaBlock<Word> chacha20(const ChachaBlock<Word>& input) {
  ChachaBlock<Word> x = input;
  for (int round = 0; round < 20; round += 2) {
    for (std::size_t i = 0; i < 4; ++i) chacha_quarter_round(x[i], x[4 + i], x[8 + i], x[12 + i]);
    for (std::size_t i = 0; i < 4; ++i) {
      chacha_quarter_round(x[i], x[4 + ((i + 1) % 4)], x[8 + ((i + 2) % 4)], x[12 + ((i + 3) % 4)]);
    }
  }
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += input[i];
  return x;
}

/// The polynomial with these coefficients, from the constant one up.
template <class... Rest>
constexpr double polynomial(double x, double constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return constant + (x * polynomial(x, rest...));
  }
}

/// The natural logarithm of a positive, normal number, to a few units in the last place.
constexpr double branchless_log(double x) {
  // x = m 2^e, with m from sqrt(1/2) to sqrt(2).
  constexpr auto one = std::bit_cast<std::uint64_t>(1.0);
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const std::uint64_t biased =
      (bits + one - std::bit_cast<std::uint64_t>(std::numbers::sqrt2 / 2)) >> 52U;
  const auto m = std::bit_cast<double>(bits + one - (biased << 52U));
  const double e =
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(0x1p52) | biased) - 0x1p52 - 1023;
  // log(m) = 2 atanh(s), whose series converges quickly for |s| < 0.18.
  const double s = (m - 1) / (m + 1);
  const double series = polynomial(s * s, 1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13,
                                   1.0 / 15, 1.0 / 17, 1.0 / 19);
  return (e * std::numbers::ln2) + (2 * s * series);
}

struct NormalPair {
  double first;
  double second;
};

/// Two independent standard normal numbers from 128 random bits. The radius takes 75 of the bits,
/// so it reaches 10.26, beyond which the true distribution has a probability of 1.3e-23. A missing
/// tail adds to the delta of differential privacy, once for each weight in each step, and the usual
/// 53 bits would leave out 1e-16.
constexpr NormalPair normal_pair(std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                 std::uint32_t d) {
  // Only signed 32-bit integers convert quickly on every processor.
  const auto real = [](std::uint32_t bits) -> double { return static_cast<std::int32_t>(bits); };
  constexpr double digit = 0x1p-25;
  const double u =
      (real(a >> 7U) + ((real(b >> 7U) + ((real(c >> 7U) + 0.5) * digit)) * digit)) * digit;
  const double radius = std::sqrt(-2 * branchless_log(u));

  // An angle within 45 degrees of the first axis. The lowest two bits of `a` choose the quadrant.
  const std::uint32_t fraction = ((a & 0x7CU) << 12U) | ((b & 0x7FU) << 7U) | (c & 0x7FU);
  const double angle =
      (real(d) + ((real(fraction) + 0.5) * 0x1p-19)) * (std::numbers::pi * 0x1p-33);
  // Taylor series, whose coefficients are the reciprocals of the factorials.
  const double x = -angle * angle;
  const double sine =
      angle * polynomial(x, 1, 1.0 / 6, 1.0 / 120, 1.0 / 5'040, 1.0 / 362'880, 1.0 / 39'916'800,
                         1.0 / 6'227'020'800, 1.0 / 1'307'674'368'000);
  const double cosine =
      polynomial(x, 1, 1.0 / 2, 1.0 / 24, 1.0 / 720, 1.0 / 40'320, 1.0 / 3'628'800,
                 1.0 / 479'001'600, 1.0 / 87'178'291'200, 1.0 / 20'922'789'888'000);
  const double length = radius * (1 - real(a & 2U));
  const double turned = real(a & 1U);
  return {length * (((1 - turned) * cosine) - (turned * sine)),
          length * (((1 - turned) * sine) + (turned * cosine))};
}

}  // namespace weft::kernels
