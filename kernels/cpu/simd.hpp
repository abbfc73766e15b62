#pragma once

// SIMD vectors of floats, as wide as this build's registers. They are the compiler's own vector
// types, since Eigen's packets lack shuffles, selects by comparison and partial loads on some
// instruction sets.

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace weft::kernels::cpu {

#if defined(__AVX512F__)
inline constexpr std::int64_t lanes = 16;
#elif defined(__AVX2__)
inline constexpr std::int64_t lanes = 8;
#else
inline constexpr std::int64_t lanes = 4;
#endif

/// How many accumulators a loop can keep in registers, along with its operands.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int most_sums = 24;
#else
inline constexpr int most_sums = 12;
#endif

using Floats [[gnu::vector_size(4 * lanes)]] = float;
using Ints [[gnu::vector_size(4 * lanes)]] = std::int32_t;
/// At most 8 floats, for short rows.
using FewFloats[[gnu::vector_size(lanes > 8 ? 32 : 4 * lanes)]] = float;

template <class Vector = Floats>
Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class Vector = Floats>
Vector splat(float value) {
  return value - Vector{};  // Adding would turn -0 into 0.
}

/// a * b + c, rounded once where the processor can.
template <class Vector>
Vector multiply_add(Vector a, Vector b, Vector c) {
#if defined(__AVX2__)
  if constexpr (sizeof(Vector) == 64) {
    return _mm512_fmadd_ps(a, b, c);
  } else {
    return _mm256_fmadd_ps(a, b, c);
  }
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return (a * b) + c;
#endif
}

inline Ints lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Ints{I...};
  }(std::make_integer_sequence<int, lanes>());
}

/// Loads the first `count` lanes, where `count` is from 1 to `lanes`, and zeroes the rest. It reads
/// no memory past them.
inline Floats load_first(const void* from, std::int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(static_cast<const float*>(from),
                            reinterpret_cast<__m256i>(lane_numbers() < static_cast<int>(count)));
#else
  if (count == lanes) return load(from);
  Floats vector{};
  std::memcpy(&vector, from, count * sizeof(float));
  return vector;
#endif
}

inline void store_first(void* to, Floats vector, std::int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), vector);
#else
  if (count == lanes) return store(to, vector);
  // In pieces of fixed sizes, since AVX2's masked store and a call to memcpy are both slow.
  auto* out = static_cast<std::byte*>(to);
  const auto* in = reinterpret_cast<const std::byte*>(&vector);
#pragma GCC unroll 4
  for (std::int64_t piece = lanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(out, in, piece * sizeof(float));
    out += piece * sizeof(float);
    in += piece * sizeof(float);
  }
#endif
}

/// A range of lanes, for load_masked().
#if defined(__AVX512F__)
using LaneMask = __mmask16;
#else
using LaneMask = Ints;
#endif

/// The lanes i for which `first + i` lies in [0, size). Both numbers fit in 32 bits.
inline LaneMask lanes_inside(std::int64_t first, std::int64_t size) {
  const Ints positions = lane_numbers() + static_cast<std::int32_t>(first);
#if defined(__AVX512F__)
  return _mm512_cmplt_epu32_mask(reinterpret_cast<__m512i>(positions),
                                 _mm512_set1_epi32(static_cast<std::int32_t>(size)));
#else
  return (positions >= 0) & (positions < static_cast<std::int32_t>(size));
#endif
}

/// Loads the chosen lanes, and zeroes the rest without reading their memory.
inline Floats load_masked(const float* from, LaneMask mask) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(mask, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(mask));
#else
  if (mask[0] != 0 && mask[lanes - 1] != 0) return load(from);
  Floats vector{};
  for (int i = 0; i < lanes; ++i) vector[i] = mask[i] != 0 ? from[i] : 0;
  return vector;
#endif
}

/// Appends the nonzero values, and their tags, to two lists, and returns their number. It may write
/// a whole vector to each list.
inline int append_nonzero(Floats values, Ints tags, float* value_list, std::int32_t* tag_list) {
#if defined(__AVX512F__)
  const __mmask16 kept = _mm512_cmp_ps_mask(values, Floats{}, _CMP_NEQ_UQ);
  const auto tag_bits = reinterpret_cast<__m512i>(tags);
  store(value_list, _mm512_mask_compress_ps(values, kept, values));
  store(tag_list, _mm512_mask_compress_epi32(tag_bits, kept, tag_bits));
  return __builtin_popcount(kept);
#else
  const Ints kept = values != 0;
  int count = 0;
  for (int i = 0; i < lanes; ++i) {
    value_list[count] = values[i];
    tag_list[count] = tags[i];
    count -= kept[i];
  }
  return count;
#endif
}

/// One step of a vector argmax. In each lane where `candidate` beats `best` (see element_math.hpp),
/// sets `best` to `candidate` and `winner` to `tag`.
inline void update_argmax(Floats& best, Ints& winner, Floats candidate, Ints tag) {
#if defined(__AVX512F__)
  const __mmask16 beats = _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(best, best, _CMP_ORD_Q),
                                                  candidate, best, _CMP_NLE_UQ);
  best = _mm512_mask_mov_ps(best, beats, candidate);
  winner = reinterpret_cast<Ints>(_mm512_mask_mov_epi32(reinterpret_cast<__m512i>(winner), beats,
                                                        reinterpret_cast<__m512i>(tag)));
#else
  const Ints holds = (candidate <= best) | (best != best);  // NOLINT(misc-redundant-expression)
  best = holds ? best : candidate;
  winner = holds ? winner : tag;
#endif
}

/// Hides a pointer's value from the compiler. In an unrolled loop, the compiler would otherwise
/// keep an address for each access, which is more than the registers hold.
template <class T>
T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// A lanes x lanes matrix, with one row in each vector.
using Square = std::array<Floats, lanes>;

/// Exchanges the lanes of `a` that have `Bit` set with those of `b` that have not.
template <int Bit>
[[gnu::always_inline]] inline void exchange_lanes(Floats& a, Floats& b) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    const Floats low = __builtin_shufflevector(a, b, ((I & Bit) != 0 ? lanes + I - Bit : I)...);
    b = __builtin_shufflevector(a, b, ((I & Bit) != 0 ? lanes + I : I + Bit)...);
    a = low;
  }(std::make_integer_sequence<int, lanes>());
}

/// Within each four lanes, alternates runs of `Run` lanes from `a` and `b`: the lower halves go to
/// `a`, and the upper halves to `b`. Each result takes one instruction on every processor.
template <int Run>
[[gnu::always_inline]] inline void zip_lanes(Floats& a, Floats& b) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    constexpr auto source = [](int i) {
      return (i / 4 * 4) + (Run == 1 ? i % 4 / 2 : i % 2) + ((i & Run) != 0 ? lanes : 0);
    };
    const Floats low = __builtin_shufflevector(a, b, source(I)...);
    b = __builtin_shufflevector(a, b, (source(I) + 2)...);
    a = low;
  }(std::make_integer_sequence<int, lanes>());
}

template <int Bit = 2>
[[gnu::always_inline]] inline void transpose(Square& square) {
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    if constexpr (Bit > 2) {
      if ((i & Bit) == 0) exchange_lanes<Bit>(square[i], square[i + Bit]);
    } else if (i % 4 == 0) {
      zip_lanes<1>(square[i], square[i + 1]);
      zip_lanes<1>(square[i + 2], square[i + 3]);
      zip_lanes<2>(square[i], square[i + 2]);
      zip_lanes<2>(square[i + 1], square[i + 3]);
      std::swap(square[i + 1], square[i + 2]);
    }
  }
  if constexpr (2 * Bit < lanes) transpose<2 * Bit>(square);
}

/// Returns a vector whose lane i is the sum of all the lanes of square[i]. Overwrites `square`.
template <int Bit = lanes / 2>
[[gnu::always_inline]] inline Floats sum_each(Square& square) {
#pragma GCC unroll 16
  for (int i = 0; i < Bit; ++i) {
    exchange_lanes<Bit>(square[i], square[i + Bit]);
    square[i] += square[i + Bit];
  }
  if constexpr (Bit > 1) return sum_each<Bit / 2>(square);
  return square[0];
}

}  // namespace weft::kernels::cpu
