#pragma once

// Direct convolution, without im2col. A convolution relates three kinds of position: input = output
// * stride - padding + tap * dilation. Its result and its two gradients are each indexed by one
// kind, and sum over the matching pairs of the other two. So one routine computes all three.

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

enum class Position : std::uint8_t { input, tap, output };

/// result[i, j, p] = bias[j] + the sum of a[i, c, q] b[j, c, r], over the channels c and over the
/// positions q and r that match p. The convolution must satisfy can_repack().
struct Contraction {
  struct Factor {
    Planes<const float> planes;
    Position position;
  };

  Window window;
  Factor a;
  Factor b;
  Planes<float> result;
  Position position;
  const float* bias = nullptr;

  /// If `winners` is not null, the result is max-pooled with the window `pool`, and `winners`
  /// receives each window's argmax, as in PooledConv2d.
  Pair pool{1, 1};
  std::int32_t* argmax = nullptr;
};

/// Estimates the fraction of the processor's peak throughput that `contract` reaches with these
/// numbers of items in `a` and `b`.
double contraction_efficiency(std::int64_t a_items, std::int64_t b_items);

void contract(const Contraction& work, Host& host);

/// As contract(), but on one slab of the items of `a` at a time, which bounds the scratch space.
/// `b` must be a weight.
void contract_in_slabs(const Contraction& work, Host& host);

}  // namespace weft::kernels::cpu
