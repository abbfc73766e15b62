#pragma once

// Fused kernels, each of which does the work of several plain kernels. Only the CPU runs them. The
// compiler passes in runtime/compile/ create them, and a CommandBuffer runs them. They compute in
// float32, and the rules of kernel.hpp hold.

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "kernels/geometry.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels {

/// A chain of element-wise operations. It runs on one block of elements at a time, so that
/// intermediate values stay in the cache. Each operation rounds as its unfused kernel does. Within
/// the chain, bools are the floats 0 and 1.
struct FusedElementwise {
  static constexpr int most_links = 64;
  static constexpr std::int64_t longest_row = 2048;

  /// An input of the chain: `count` elements of float32, uint8 or bool.
  struct Source {
    DType dtype;
    Layout<1> layout;  ///< From merge_dimensions().
    const void* data = nullptr;
  };

  /// An output of the chain: dense, of float32 or bool. It may share its memory with a dense source
  /// that no later operation reads.
  struct Sink {
    DType dtype;
    void* data = nullptr;
  };

  /// One operation of the chain.
  struct Link {
    enum class Kind : std::uint8_t {
      load,
      copy,
      unary,
      binary,
      where,             ///< a ? b : c
      add_product,       ///< a + b * c
      subtract_product,  ///< a - b * c
      sum,               ///< Sums each row. The result goes only to the sink.
    };
    Kind kind = Kind::load;
    std::vector<int> operands;  ///< Indices of earlier operations in `links`.
    Unary::Kind unary{};
    Binary::Kind binary{};
    int source = -1;  ///< For a load, an index into `sources`.
    int sink = -1;    ///< An index into `sinks`, or -1. A load has no sink.
    /// The scratch buffer for this operation's block of results. No other operation uses it until
    /// the last reader of those results has run, and it is not the buffer of an operand.
    int buffer = 0;
  };

  std::int64_t count = 0;
  std::int64_t row = 1;  ///< The length of the rows that a sum reduces. Divides `count`.
  int buffers = 0;
  std::vector<Source> sources;
  std::vector<Sink> sinks;
  std::vector<Link> links;
};

/// Packs the matrix `b` of a Gemm whose batch is 1 into the layout that the CPU's Gemm reads
/// fastest, so that several products can share one packing.
struct PackMatrix {
  Gemm product;  ///< Its `out` has room for packed_floats().

  constexpr std::int64_t packed_floats() const { return product.k * divide_up(product.n, 16) * 16; }
};

/// A Gemm that can scale and accumulate. With a `start`, it has no bias, and
/// out = start + factor * a b. `out` may be `start`.
struct Multiply {
  Gemm product;
  bool packed = false;  ///< Whether `b` is the output of a PackMatrix.
  const float* start = nullptr;
  const float* factor = nullptr;  ///< One number. Null for 1.
  bool subtract = false;
};

/// Whether the kernels that repack a convolution's data, a few images at a time, can run it. It
/// must be float32, and small enough that no offset into the packed data overflows.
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

/// A convolution fused with the max pool that follows it. The convolution satisfies can_repack(),
/// and has one group and no dilation. The pool's stride equals its window. The gradient kernels
/// visit only the argmax of each pooling window, and only if its gradient is not 0. So unlike the
/// plain kernels, they make no NaN of 0 * infinity.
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
  /// The argmax of each pooling window, shaped like y. Each is given as the pixel of the padded
  /// input image at which the convolution's window starts.
  std::int32_t* argmax;
};

struct PooledConv2dInputGrad {
  PooledConvolution layer;
  const float* y_grad;
  const std::int32_t* argmax;
  const float* weight;
  float* x_grad;
};

struct PooledConv2dWeightGrad {
  PooledConvolution layer;
  const float* y_grad;
  const std::int32_t* argmax;
  const float* x;
  float* weight_grad;
};

using Fused = std::variant<FusedElementwise, PackMatrix, Multiply, PooledConv2d,
                           PooledConv2dInputGrad, PooledConv2dWeightGrad>;

}  // namespace weft::kernels
