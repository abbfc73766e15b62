#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Random numbers are a pure function of a key
// and a position, so every device draws the same ones, in any order.

#include <array>
#include <cstdint>

namespace weft::kernels {

inline constexpr int philox_rounds = 10;
inline constexpr std::uint64_t philox_first_factor = 0xD2511F53;
inline constexpr std::uint64_t philox_second_factor = 0xCD9E8D57;
inline constexpr std::uint32_t philox_first_key_step = 0x9E3779B9;
inline constexpr std::uint32_t philox_second_key_step = 0xBB67AE85;

constexpr std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t stream,
                                              std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  std::array<std::uint32_t, 4> c{low(block), high(block), low(stream), high(stream)};
  std::uint32_t k0 = low(key);
  std::uint32_t k1 = high(key);
  for (int round = 0; round < philox_rounds; ++round) {
    const std::uint64_t p0 = philox_first_factor * c[0];
    const std::uint64_t p1 = philox_second_factor * c[2];
    c = {high(p1) ^ c[1] ^ k0, low(p1), high(p0) ^ c[3] ^ k1, low(p0)};
    k0 += philox_first_key_step;
    k1 += philox_second_key_step;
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

/// Finds the elements of a micro-batch in the whole batch, so that both draw the same numbers.
class RowWindow {
 public:
  /// `numbers` are the first row, the rows, the rows of the whole batch, and the product of the
  /// lengths before the batch axis. `count` is the number of elements in the window.
  constexpr RowWindow(const std::int64_t* numbers, std::uint64_t count)
      : run_(at_least_one(count / at_least_one(static_cast<std::uint64_t>(numbers[3])))) {
    const std::uint64_t per_row = run_ / at_least_one(static_cast<std::uint64_t>(numbers[1]));
    first_ = per_row * static_cast<std::uint64_t>(numbers[0]);
    stride_ = per_row * static_cast<std::uint64_t>(numbers[2]);
  }

  /// How many consecutive elements are consecutive in the whole batch too.
  constexpr std::uint64_t run() const { return run_; }
  constexpr std::uint64_t position(std::uint64_t i) const {
    return (i / run_ * stride_) + first_ + (i % run_);
  }

 private:
  static constexpr std::uint64_t at_least_one(std::uint64_t x) { return x == 0 ? 1 : x; }

  std::uint64_t run_;
  std::uint64_t first_ = 0;
  std::uint64_t stride_ = 0;
};

}  // namespace weft::kernels
