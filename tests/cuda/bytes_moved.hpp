#pragma once

// The bytes that a GPU's kernels read from and write to device memory, in float32 precision.
//
// Each pass of a kernel over a tensor counts the tensor's size, as if nothing stayed in a cache
// from one pass to the next. A broadcast operand counts its distinct elements. A launch of cuBLAS,
// cuDNN or attention counts each of its operands once, however often its tiles read them, and a
// library's workspace is not counted. Neither are a reduction's partial results, or a norm's
// parameters.

#include <bit>
#include <weft/error.hpp>

#include "kernels/fused_kernels.hpp"

namespace weft::kernels::test {

struct BytesMoved {
  using Bytes = std::int64_t;
  static constexpr Bytes float_bytes = 4;
  static constexpr Bytes index_bytes = 8;

  static Bytes of(DType dtype, std::int64_t count) {
    return count * static_cast<Bytes>(size_of(dtype));
  }
  static Bytes of(DType dtype, const Axis& axis) {
    return of(dtype, axis.outer * axis.length * axis.inner);
  }
  static Bytes of(DType dtype, const Grid& grid, const Extents* strides = nullptr) {
    std::int64_t count = 1;
    for (int d = 0; d < grid.rank; ++d) {
      if (strides == nullptr || (*strides)[d] != 0) count *= grid.sizes[d];
    }
    return of(dtype, count);
  }
  static Bytes of(const Convolution& c) {
    return of(c.dtype, (c.batch * c.in_channels * area(c.window.in)) + outputs_of(c) +
                           (c.out_channels * c.in_channels / c.groups * area(c.window.kernel)));
  }
  static Bytes of(const Normalization& norm) {
    return float_bytes * norm.batch * norm.groups * norm.channels * norm.inner;
  }
  static std::int64_t outputs_of(const Convolution& c) {
    return c.batch * c.out_channels * area(c.window.out);
  }

  /// The sizes of attention's tensors.
  struct AttentionBytes {
    explicit AttentionBytes(const AttentionInputs& in)
        : rows(float_bytes * in.batch * in.heads * in.queries),
          query(rows * in.width),
          out(rows * in.value_width),
          key_and_value(float_bytes * in.batch * in.heads / in.group * in.keys *
                        (in.width + in.value_width)) {}
    Bytes rows, query, out, key_and_value;
  };

  Bytes operator()(const Fill& k) const { return of(k.dtype, k.count); }
  Bytes operator()(const Iota& k) const { return index_bytes * k.count; }
  Bytes operator()(const Cast& k) const { return of(k.from, k.count) + of(k.to, k.count); }
  Bytes operator()(const Unary& k) const { return 2 * of(k.dtype, k.count); }
  Bytes operator()(const Copy& k) const {
    return of(k.dtype, k.grid, &k.in.strides) + of(k.dtype, k.grid);
  }
  Bytes operator()(const Binary& k) const {
    return of(k.dtype, k.grid, &k.a.strides) + of(k.dtype, k.grid, &k.b.strides) +
           of(k.dtype, k.grid);
  }
  Bytes operator()(const Reduce& k) const {
    return of(k.dtype, k.axis) + of(k.dtype, k.axis.outer * k.axis.inner);
  }
  Bytes operator()(const LogSoftmax& k) const { return 3 * of(k.dtype, k.axis); }
  Bytes operator()(const Gather& k) const {
    return 2 * of(k.dtype, k.axis.outer * k.indices.count * k.axis.inner);
  }
  /// The table is filled, and each value updates it. Each pass of the sort reads and writes.
  Bytes operator()(const Scatter& k) const {
    const auto passes =
        static_cast<int>(std::bit_width(static_cast<std::uint64_t>(k.indices.count)));
    return ((k.start != nullptr ? 2 : 1) * of(k.dtype, k.axis)) +
           (3 * of(k.dtype, k.axis.outer * k.indices.count * k.axis.inner)) +
           (3 * passes * index_bytes * k.axis.outer * k.indices.count);
  }
  /// A bias is copied to each row of the result, which the product then reads.
  Bytes operator()(const Gemm& k) const {
    const std::int64_t results = (k.bias != nullptr ? 3 : 1) * k.m * k.n;
    return of(k.dtype, k.batch * ((k.m * k.k) + (k.k * k.n) + results));
  }
  Bytes operator()(const Conv2d& k) const {
    return of(k.conv) + (k.bias != nullptr ? 2 * of(k.conv.dtype, outputs_of(k.conv)) : 0);
  }
  Bytes operator()(const Conv2dInputGrad& k) const { return of(k.conv); }
  Bytes operator()(const Conv2dWeightGrad& k) const { return of(k.conv); }
  Bytes operator()(const MaxPool2d& k) const {
    return of(k.dtype, k.planes * (area(k.window.in) + area(k.window.out)));
  }
  /// The first launch writes each window's argmax, and the second reads it.
  Bytes operator()(const MaxPool2dGrad& k) const {
    return of(k.dtype, k.planes * ((2 * area(k.window.in)) + area(k.window.out))) +
           (2 * index_bytes * k.planes * area(k.window.out));
  }
  Bytes operator()(const Normalize& k) const { return 3 * of(k.norm); }
  Bytes operator()(const NormalizeGrad& k) const {
    return (k.norm.across_batch ? 5 : 7) * of(k.norm);
  }
  Bytes operator()(const Attention& k) const {
    const AttentionBytes size(k.inputs);
    return size.query + size.key_and_value + size.out + (2 * size.rows);
  }
  Bytes operator()(const AttentionGrad& k) const {
    const AttentionBytes size(k.inputs);
    return (3 * size.query) + (3 * size.key_and_value) + (4 * size.out) + (7 * size.rows);
  }

  /// The terms of a sum are counted as stored and read again, unless they are a source.
  Bytes operator()(const FusedElementwise& chain) const {
    using Kind = FusedElementwise::Link::Kind;
    Bytes bytes = 0;
    for (const auto& source : chain.sources) {
      bytes += of(source.dtype, source.layout.grid, source.layout.strides.data());
    }
    for (const auto& link : chain.links) {
      if (link.kind == Kind::sum) {
        const bool is_alone = chain.links.size() == 2 && chain.sources[0].layout.grid.rank == 1;
        bytes += float_bytes * ((is_alone ? 0 : 2 * chain.count) + (chain.count / chain.row));
      } else if (link.sink >= 0) {
        bytes += of(chain.sinks[link.sink].dtype, chain.count);
      }
    }
    return bytes;
  }

  Bytes operator()(const auto& /*kernel*/) const { throw Error("this kernel is not counted"); }
};

}  // namespace weft::kernels::test
