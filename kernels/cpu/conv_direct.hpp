#pragma once

// A convolution ties three kinds of position together: input = output * stride - padding + tap *
// dilation. Its result and both its gradients each keep one kind, and sum over the pairs of the
// other two. So one routine computes all three.

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

enum class Position : std::uint8_t { input, tap, output };

/// result[i, j, p] = bias[j] + the sum of a[i, c, q] b[j, c, r], over the channels c and over the
/// positions q and r that go with p. The window is one that can_repack.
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

  /// If there are winners, the result is pooled, as for PooledConv2d.
  Pair pool{1, 1};
  std::int32_t* winners = nullptr;
};

/// The share of the processor's peak that `contract` can reach for so many items in a and in b.
double contraction_efficiency(std::int64_t a_items, std::int64_t b_items);

void contract(const Contraction& work, Host& host);

/// The same for some items of `a` at a time, which bounds the scratch space. `b` is a weight.
void contract_in_slabs(const Contraction& work, Host& host);

}  // namespace weft::kernels::cpu
