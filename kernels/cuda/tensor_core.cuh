#pragma once

// One instruction of the tensor cores, with which a warp adds the product of a 16 x 8 matrix A and
// an 8 x 8 matrix B to C, rounding A and B to TF32. Each lane of the warp holds a fragment of each
// matrix. With g = lane / 4 and t = lane % 4, as in the PTX manual's mma.m16n8k8, those are:
//
//     A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]
//     B[t][g], B[t + 4][g]
//     C[g][2t], C[g][2t + 1], C[g + 8][2t], C[g + 8][2t + 1]

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/block.cuh"

namespace weft::kernels::cuda {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool has_tf32 = false;
#else
inline constexpr bool has_tf32 = true;
#endif

#ifdef __CUDACC__

__device__ inline std::uint32_t tf32_bits(float x) {
  std::uint32_t bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// Every lane of a warp must call this together, and only if has_tf32. `a_of(lane)` and
/// `b_of(lane)` give a lane's fragments. Returns the new fragment of C.
template <class A, class B>
__device__ std::array<float, 4> add_tf32_product(int lane, const A& a_of, const B& b_of,
                                                 std::array<float, 4> c) {
  const std::array<float, 4> a = a_of(lane);
  const std::array<float, 2> b = b_of(lane);
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(tf32_bits(a[0])), "r"(tf32_bits(a[1])), "r"(tf32_bits(a[2])), "r"(tf32_bits(a[3])),
        "r"(tf32_bits(b[0])), "r"(tf32_bits(b[1])));
  return c;
}

#else

/// Keeps 10 bits after the point. Halves go away from zero.
inline float round_to_tf32(float x) {
  if (std::isnan(x)) return x;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000U) & ~0x1FFFU);
}

/// For the tests' host build, in which a lane asks for the other lanes' fragments.
template <class A, class B>
std::array<float, 4> add_tf32_product(int lane, const A& a_of, const B& b_of,
                                      std::array<float, 4> c) {
  for (int t = 0; t < 4; ++t) {
    const std::array<float, 4> a = a_of((lane / 4 * 4) + t);
    for (int column = 0; column < 2; ++column) {
      const std::array<float, 2> b = b_of((((lane % 4 * 2) + column) * 4) + t);
      for (int row = 0; row < 2; ++row) {
        c[(2 * row) + column] += (round_to_tf32(a[row]) * round_to_tf32(b[0])) +
                                 (round_to_tf32(a[row + 2]) * round_to_tf32(b[1]));
      }
    }
  }
  return c;
}

#endif

}  // namespace weft::kernels::cuda
