#pragma once

// Work that only the CPU takes: several kernels' worth in one. The passes over a step make it, and
// a CommandBuffer runs it. All of it is in float32, and the rules of kernel.hpp hold.

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "kernels/geometry.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels {

/// A chain of element-wise operations. It runs a block of elements at a time, so that what passes
/// between them stays in the cache. Each rounds as its own kernel does. Bools are 0 and 1 inside.
struct FusedElementwise {
  static constexpr int most_links = 64;
  static constexpr std::int64_t longest_row = 2048;

  /// `count` elements of float32, uint8 or bool.
  struct Source {
    DType dtype;
    Layout<1> layout;  ///< Merged.
    const void* data = nullptr;
  };

  /// Dense, of float32 or bool. It may be a dense source that no later link reads.
  struct Sink {
    DType dtype;
    void* data = nullptr;
  };

  struct Link {
    enum class Kind : std::uint8_t {
      load,
      copy,
      unary,
      binary,
      where,             ///< a ? b : c
      add_product,       ///< a + b * c
      subtract_product,  ///< a - b * c
      sum,               ///< Of each row. Only its sink gets that.
    };
    Kind kind = Kind::load;
    std::vector<int> operands;  ///< Earlier links.
    Unary::Kind unary{};
    Binary::Kind binary{};
    int source = -1;
    int sink = -1;   ///< If any. A load has none.
    int buffer = 0;  ///< For its block. Free until its last reader, and not one of its operands'.
  };

  std::int64_t count = 0;
  std::int64_t row = 1;  ///< Divides `count`.
  int buffers = 0;
  std::vector<Source> sources;
  std::vector<Sink> sinks;
  std::vector<Link> links;
};

/// Lays out the `b` of a product whose batch is 1 as the processor likes it, for products to share.
struct PackMatrix {
  Gemm product;  ///< Its `out` has room for packed_floats().

  constexpr std::int64_t packed_floats() const { return product.k * divide_up(product.n, 16) * 16; }
};

/// A Gemm. With a `start`, it has no bias, and out = start + factor * a b. `out` may be `start`.
struct Multiply {
  Gemm product;
  bool packed = false;  ///< Whether `b` is what PackMatrix made of it.
  const float* start = nullptr;
  const float* factor = nullptr;  ///< One number. Null for 1.
  bool subtract = false;
};

/// Whether a convolution is small enough to be laid out again for some images at a time, and
/// tame enough that no offset into that overflows.
constexpr bool can_repack(const Convolution& conv) {
  constexpr std::int64_t largest_image = std::int64_t{1} << 20;
  constexpr std::int64_t largest_weight = std::int64_t{1} << 22;
  const Window& w = conv.window;
  for (const Pair& pair : {w.kernel, w.stride, w.dilation}) {
    if (pair[0] > 256 || pair[1] > 256) return false;
  }
  for (const std::size_t d : {0, 1}) {
    if (w.in[d] < 1 || w.out[d] < 1 || w.padding[d] > w.in[d] + w.kernel[d]) return false;
  }
  const std::int64_t channels = conv.in_channels / conv.groups;
  const std::int64_t filters = conv.out_channels / conv.groups;
  return conv.dtype == DType::float32 && channels > 0 && filters > 0 &&
         area(padded_size(w)) <= largest_image / channels &&
         area(w.out) <= largest_image / filters &&
         area(w.kernel) * channels <= largest_weight / filters;
}

/// A convolution that can_repack, of one group and no dilation, and then a max pool whose windows
/// lie side by side. Its gradients visit only the winners, and of those only the ones whose own
/// gradient is not 0. So unlike the plain kernels, they make no NaN of 0 * infinity.
struct PooledConvolution {
  Convolution conv;
  Pair pool;

  constexpr Pair pooled() const {
    return {conv.window.out[0] / pool[0], conv.window.out[1] / pool[1]};
  }
};

struct PooledConv2d {
  PooledConvolution layer;
  const float* x;
  const float* weight;
  const float* bias;  ///< May be null.
  float* y;
  /// Shaped like y: the pixel of the padded image at which each winner's window starts.
  std::int32_t* winners;
};

struct PooledConv2dInputGrad {
  PooledConvolution layer;
  const float* y_grad;
  const std::int32_t* winners;
  const float* weight;
  float* x_grad;
};

struct PooledConv2dWeightGrad {
  PooledConvolution layer;
  const float* y_grad;
  const std::int32_t* winners;
  const float* x;
  float* weight_grad;
};

using Fused = std::variant<FusedElementwise, PackMatrix, Multiply, PooledConv2d,
                           PooledConv2dInputGrad, PooledConv2dWeightGrad>;

}  // namespace weft::kernels
