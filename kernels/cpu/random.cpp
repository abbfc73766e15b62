// Uniform random numbers. In float32, the lanes of a vector compute neighbouring Philox blocks.

#include "kernels/cpu/random.hpp"

#include <bit>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/philox.hpp"

namespace weft::kernels::cpu {
namespace {

/// Each lane holds a 32-bit word of one block, in its lower half. The upper half is ignored.
using WideWords [[gnu::vector_size(4 * lanes)]] = std::uint64_t;

constexpr std::int64_t blocks_per_vector = lanes / 2;
/// A round of Philox waits for a multiplication, so several vectors are computed side by side.
constexpr std::int64_t vectors_together = lanes == 16 ? 4 : 2;
constexpr std::int64_t numbers_together = 4 * blocks_per_vector * vectors_together;

WideWords times_word(WideWords words, std::uint64_t factor) {
#if defined(__AVX512F__)
  return std::bit_cast<WideWords>(_mm512_mul_epu32(
      std::bit_cast<__m512i>(words), _mm512_set1_epi64(static_cast<std::int64_t>(factor))));
#elif defined(__AVX2__)
  return std::bit_cast<WideWords>(_mm256_mul_epu32(
      std::bit_cast<__m256i>(words), _mm256_set1_epi64x(static_cast<std::int64_t>(factor))));
#else
  return (words & 0xFFFFFFFFU) * factor;
#endif
}

/// Writes the numbers of a vector of blocks, block after block.
void store_numbers(const std::array<WideWords, 4>& words, float* out) {
  const auto pair = [&](std::size_t i) { return (words[i] & 0xFFFFFFFFU) | (words[i + 1] << 32U); };
  const WideWords front = pair(0);
  const WideWords back = pair(2);
  const auto store_half = [&]<int First, int... I>(std::integral_constant<int, First>,
                                                   std::integer_sequence<int, I...>) {
    const WideWords mixed =
        __builtin_shufflevector(front, back, (First + (I / 2) + (I % 2 * blocks_per_vector))...);
    const Ints bits = (std::bit_cast<Ints>(mixed) >> 8) & 0xFFFFFF;
    store(out + (4 * First), __builtin_convertvector(bits, Floats) * 0x1p-24F);
  };
  const auto all = std::make_integer_sequence<int, blocks_per_vector>();
  store_half(std::integral_constant<int, 0>(), all);
  store_half(std::integral_constant<int, blocks_per_vector / 2>(), all);
}

/// Writes `numbers_together` numbers, as uniform_float() gives them, from the block `first` on.
void draw_blocks(std::uint64_t key, std::uint64_t stream, std::uint64_t first, float* out) {
  WideWords blocks{};
  for (int lane = 0; lane < blocks_per_vector; ++lane) blocks[lane] = lane;
  blocks += first;
  std::array<std::array<WideWords, 4>, vectors_together> counters;
  for (auto& counter : counters) {
    counter = {blocks, blocks >> 32U, WideWords{} + stream, WideWords{} + (stream >> 32U)};
    blocks += blocks_per_vector;
  }
  std::array<std::uint64_t, 2> keys{key, key >> 32U};
  for (int round = 0; round < philox_rounds; ++round) {
#pragma GCC unroll 4
    for (auto& c : counters) {
      const WideWords p0 = times_word(c[0], philox_first_factor);
      const WideWords p1 = times_word(c[2], philox_second_factor);
      c = {(p1 >> 32U) ^ c[1] ^ keys[0], p1, (p0 >> 32U) ^ c[3] ^ keys[1], p0};
    }
    keys = {keys[0] + philox_first_key_step, keys[1] + philox_second_key_step};
  }
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < vectors_together; ++i) {
    store_numbers(counters[i], out + (i * 4 * blocks_per_vector));
  }
}

void draw_run(std::uint64_t key, std::uint64_t stream, std::uint64_t first, float* out,
              std::int64_t count) {
  while (count > 0) {
    const auto skipped = static_cast<std::int64_t>(first % 4);
    const std::int64_t taken = std::min(count, numbers_together - skipped);
    if (taken == numbers_together) {
      draw_blocks(key, stream, first / 4, out);
    } else {
      std::array<float, numbers_together> numbers;
      draw_blocks(key, stream, first / 4, numbers.data());
      std::copy_n(numbers.begin() + skipped, taken, out);
    }
    first += taken;
    out += taken;
    count -= taken;
  }
}

void draw_run(std::uint64_t key, std::uint64_t stream, std::uint64_t first, double* out,
              std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) out[i] = uniform_double(key, stream, first + i);
}

}  // namespace

void draw(const Uniform& kernel, Range range) {
  with_floating(kernel.dtype, [&]<class T>() {
    const auto key = static_cast<std::uint64_t>(*kernel.key);
    T* const out = static_cast<T*>(kernel.out);
    if (!kernel.is_window) return draw_run(key, kernel.stream, range.begin, out, range.size());
    const RowWindow window(kernel.key + 1, kernel.count);
    const auto run = static_cast<std::int64_t>(window.run());
    for (std::int64_t i = range.begin; i < range.end;) {
      const std::int64_t count = std::min(run - (i % run), range.end - i);
      draw_run(key, kernel.stream, window.position(i), out + (i - range.begin), count);
      i += count;
    }
  });
}

void run(const Uniform& kernel, Host& host) {
  parallel_for_elements(host, kernel.count, kernel.count, [&](Range range) {
    Uniform part = kernel;
    part.out = static_cast<std::byte*>(kernel.out) + (range.begin * size_of(kernel.dtype));
    draw(part, range);
  });
}

}  // namespace weft::kernels::cpu
