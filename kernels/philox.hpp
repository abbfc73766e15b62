#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Random numbers are a pure function of a key
// and a position, so every device draws the same ones, in any order.

#include <array>
#include <cstdint>

namespace weft::kernels {

constexpr std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t stream,
                                              std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  std::array<std::uint32_t, 4> c{low(block), high(block), low(stream), high(stream)};
  std::uint32_t k0 = low(key);
  std::uint32_t k1 = high(key);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t p0 = std::uint64_t{0xD2511F53} * c[0];
    const std::uint64_t p1 = std::uint64_t{0xCD9E8D57} * c[2];
    c = {high(p1) ^ c[1] ^ k0, low(p1), high(p0) ^ c[3] ^ k1, low(p0)};
    k0 += 0x9E3779B9;
    k1 += 0xBB67AE85;
  }
  return c;
}

/// The 64 random bits at `index`. One Philox block serves two indices.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t stream, std::uint64_t index) {
  const auto words = philox(key, stream, index / 2);
  const auto first = 2 * (index % 2);
  return (std::uint64_t{words[first + 1]} << 32U) | words[first];
}

/// Random bits as a number on [0, 1).
constexpr float unit_float(std::uint32_t bits) {
  return static_cast<float>(bits >> 8U) * 0x1p-24F;
}

/// The float32 at `index`, on [0, 1). One Philox block serves four indices.
constexpr float uniform_float(std::uint64_t key, std::uint64_t stream, std::uint64_t index) {
  return unit_float(philox(key, stream, index / 4)[index % 4]);
}

/// The float64 at `index`, on [0, 1).
constexpr double uniform_double(std::uint64_t key, std::uint64_t stream, std::uint64_t index) {
  return static_cast<double>(random_bits(key, stream, index) >> 11U) * 0x1p-53;
}

}  // namespace weft::kernels
