#pragma once

// Everything that a back end must be able to compute, as plain descriptions of work.
//
// Pointers are into the memory of the back end that runs the kernel. Data is dense and row-major
// unless strides are given; strides count elements. The caller has checked shapes and types, and
// launches nothing whose output is empty, but an input may be. A kernel writes its whole output
// unless it says otherwise. Integer arithmetic wraps. The same kernel on the same kind of processor
// always gives the same bits, wherever its buffers lie. Only Cast, Copy and Gather take the storage
// types, bfloat16 and float16.

#include <array>
#include <cstdint>
#include <limits>
#include <variant>
#include <weft/device.hpp>
#include <weft/dtype.hpp>

namespace weft::kernels {

inline constexpr int max_rank = 8;
using Extents = std::array<std::int64_t, max_rank>;

/// The indices that a strided kernel visits. Rank 0 is a single element.
struct Grid {
  int rank = 0;
  Extents sizes{};
};

/// An input read through strides. A stride of 0 broadcasts.
struct Strided {
  const void* data = nullptr;
  Extents strides{};
};

/// A tensor seen as [outer, length, inner], for kernels that work along one axis.
struct Axis {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

struct Fill {
  DType dtype;
  std::int64_t count;
  double real;           ///< The value, for floating types.
  std::int64_t integer;  ///< The value, for the others.
  void* out;
};

/// out[i] = i
struct Iota {
  std::int64_t count;
  std::int64_t* out;
};

/// Converts as C++ does. From a floating type to an integer one it saturates at int64's limits
/// (then wraps, for uint8), and NaN gives 0.
struct Cast {
  DType from;
  DType to;
  std::int64_t count;
  const void* in;
  void* out;
};

/// Writes only the elements that `out_strides` reach. Serves permute, slice, cat and broadcast.
struct Copy {
  DType dtype;
  Grid grid;
  Strided in;
  void* out;
  Extents out_strides;
};

/// `out` may be `in`.
struct Unary {
  enum class Kind : std::uint8_t {
    // Every type but bool.
    neg,
    abs,
    sign,
    relu,  ///< Keeps NaN.
    // Floating types.
    exp,
    log,
    sqrt,
    tanh,
    sigmoid,
    sin,
    cos,
    erf,
    log1p,
    floor,
    ceil,
    round,  ///< Halves go to the even neighbour.
    trunc,
    atan,
    gelu,
    gelu_derivative,
    tanh_gelu,  ///< GELU's approximation by tanh.
    tanh_gelu_derivative,
    count,  ///< Not a kind: their number.
  };
  static constexpr bool needs_floating(Kind kind) { return kind > Kind::relu; }
  Kind kind;
  DType dtype;
  std::int64_t count;
  const void* in;
  void* out;
};

/// Both inputs have the type `dtype`. `out` is dense, and may be a dense input of its own type.
struct Binary {
  enum class Kind : std::uint8_t {
    // Every type. On bool, add and maximum are "or", mul and minimum are "and"; sub is not used.
    add,
    sub,
    mul,
    maximum,  ///< Propagates NaN, as does minimum.
    minimum,
    // Floating types.
    div,
    pow,
    gate,  ///< b <= 0 ? 0 : a, which is ReLU's backward.
    // Every type, giving bool.
    equal,
    not_equal,
    less,
    less_equal,
    count,  ///< Not a kind: their number.
  };
  static constexpr bool needs_floating(Kind kind) {
    return kind > Kind::minimum && kind < Kind::equal;
  }
  Kind kind;
  DType dtype;
  Grid grid;
  Strided a;
  Strided b;
  void* out;
};

/// out = condition ? a : b
struct Where {
  DType dtype;
  Grid grid;
  Strided condition;
  Strided a;
  Strided b;
  void* out;
};

/// Reduces [outer, length, inner] to [outer, inner]. Only a sum may have length 0, and the type is
/// never bool. A floating sum is about as accurate as pairwise summation. NaN counts as the
/// greatest value, and argmax gives the first of equal values, as int64.
struct Reduce {
  enum class Kind : std::uint8_t { sum, max, argmax };
  Kind kind;
  DType dtype;
  Axis axis;
  const void* in;
  void* out;
};

/// For each line along the axis, the positions of its elements in sorted order. NaN counts as the
/// greatest value, and equal values keep their order.
struct Argsort {
  DType dtype;
  Axis axis;
  bool descending;
  const void* in;
  std::int64_t* out;
};

/// Floating types. Stable for very large inputs.
struct LogSoftmax {
  DType dtype;
  Axis axis;
  const void* in;
  void* out;
};

/// For each of `batch`: out[m, n] = a[m, k] b[k, n] + bias[n]. Floating types.
/// A transposed input is stored as [k, m] or [n, k].
struct Gemm {
  DType dtype;
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool transpose_a;
  bool transpose_b;
  const void* a;
  const void* b;
  const void* bias;  ///< May be null.
  void* out;
  Precision precision = Precision::float32;
};

using Pair = std::array<std::int64_t, 2>;  ///< Height, width.

/// How a window slides over images.
struct Window {
  Pair in;
  Pair out;
  Pair kernel;
  Pair stride;
  Pair padding;
  Pair dilation;
};

/// x is [batch, in_channels, H, W], the weight [out_channels, in_channels / groups, kH, kW], and
/// y [batch, out_channels, H', W']. Floating types.
struct Convolution {
  DType dtype;
  std::int64_t batch;
  std::int64_t in_channels;
  std::int64_t out_channels;
  std::int64_t groups;
  Window window;
  Precision precision = Precision::float32;
};

struct Conv2d {
  Convolution conv;
  const void* x;
  const void* weight;
  const void* bias;  ///< May be null.
  void* y;
};

struct Conv2dInputGrad {
  Convolution conv;
  const void* y_grad;
  const void* weight;
  void* x_grad;
};

struct Conv2dWeightGrad {
  Convolution conv;
  const void* y_grad;
  const void* x;
  void* weight_grad;
};

/// Max pooling over `planes` images, of a floating type. Padding is ignored, and NaN counts as the
/// greatest value.
struct MaxPool2d {
  DType dtype;
  std::int64_t planes;
  Window window;
  const void* x;
  void* y;
};

/// Recomputes each window's argmax in x (the first of equal values), and adds the window's gradient
/// at that position.
struct MaxPool2dGrad {
  DType dtype;
  std::int64_t planes;
  Window window;
  const void* y_grad;
  const void* x;
  void* x_grad;
};

/// The positions that Gather reads and Scatter writes, along the axis of a table.
/// The index for (o, j, i) is data[o * strides[0] + j * strides[1] + i * strides[2]].
/// An index outside [0, length) is an Error (see Backend::launch), and accesses no memory.
struct Indices {
  const std::int64_t* data;
  std::int64_t count;  ///< The range of j.
  std::array<std::int64_t, 3> strides;
};

/// out[o, j, i] = table[o, index(o, j, i), i]
struct Gather {
  DType dtype;
  Axis axis;  ///< Of the table.
  Indices indices;
  const void* table;
  void* out;
};

/// table = start, then table[o, index(o, j, i), i] += in[o, j, i], in order of j.
struct Scatter {
  DType dtype;
  Axis axis;  ///< Of the table.
  Indices indices;
  const void* in;
  void* table;
  const void* start = nullptr;  ///< Null for zeros.
  bool replaces = false;        ///< Whether it assigns, in place of adding. It must, for bool.
};

/// Uniform on [0, 1). Element i depends on the key, the stream and i alone: see philox.hpp.
struct Uniform {
  DType dtype;
  std::int64_t count;
  const std::int64_t* key;  ///< In device memory, so that recorded work can replay with a new one.
  std::uint64_t stream;
  void* out;
  /// Whether `out` is only some rows of a larger tensor. The key is then followed by the four
  /// numbers of a RowWindow, and each element gets the number that it has in that tensor.
  bool is_window = false;
};

/// Standard normal numbers that nobody without the key can predict, for differential privacy.
/// Element i depends on the key, the stream and i alone.
struct SecretNormal {
  std::int64_t count;
  const std::int64_t* key;  ///< 256 bits, in device memory.
  std::uint64_t stream;
  double* out;
};

/// softmax(scale * query key^T + mask) value, in float32, without storing the scores. The query is
/// [batch, heads, queries, width], the key [batch, heads / group, keys, width], and the value
/// [batch, heads / group, keys, value_width]. No length is 0. A query whose keys are all masked
/// gives zeros.
struct AttentionInputs {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t group;  ///< How many neighbouring heads of the query share one of the key.
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t width;
  std::int64_t value_width;
  float scale;
  bool causal;  ///< Whether query i sees only the keys up to i.
  const float* query;
  const float* key;
  const float* value;
  /// Added to the scores, which are [batch, heads, queries, keys]. It may have no data. Minus
  /// infinity masks a key.
  Strided mask{};
  /// A probability is dropped if its number is below `dropout`, and is otherwise multiplied by
  /// `kept_scale`. The numbers are those of a float32 Uniform of the scores' shape, with the last
  /// three members.
  float dropout = 0;
  float kept_scale = 1;
  const std::int64_t* random_key = nullptr;
  std::uint64_t stream = 0;
  bool is_window = false;
  Precision precision = Precision::float32;
};

struct Attention {
  AttentionInputs inputs;
  float* out;  ///< [batch, heads, queries, value_width]
  /// [batch, heads, queries, 2]: each query's greatest score m, and 1 over its sum of
  /// exp(score - m). Both are 0 if all its keys are masked.
  float* statistics;
};

struct AttentionGrad {
  AttentionInputs inputs;
  const float* out;
  const float* statistics;
  const float* out_grad;
  float* query_grad;
  float* key_grad;
  float* value_grad;
};

/// The function that ends a Normalization: ReLU, ReLU6, hardtanh or leaky ReLU. At or above `high`
/// it is `high`. At or below `low` it is `low` if `slope` is 0, and otherwise slope * x. It keeps
/// NaN, and the defaults change no value.
struct Activation {
  float low = std::numeric_limits<float>::quiet_NaN();
  float high = std::numeric_limits<float>::quiet_NaN();
  float slope = 0;
};

/// Batch, layer, group or RMS norm in float32: activation((x - mean) / sqrt(variance + eps) *
/// weight + bias). x is [batch, groups, channels, inner], with no length of 0, and the weight and
/// the bias are [groups, channels]. The mean and the variance are [batch, groups].
struct Normalization {
  std::int64_t batch;
  std::int64_t groups;
  std::int64_t channels;
  std::int64_t inner;
  /// Whether the statistics are over the batch too, and so are [groups]. `channels` is then 1.
  bool across_batch;
  bool centred;  ///< If false, the mean is taken as 0.
  float eps;
  Activation activation;
  const float* x;
  const float* weight;
  const float* bias;
};

struct Normalize {
  Normalization norm;
  float* y;
  float* mean;
  float* variance;  ///< The mean of (x - mean)^2.
};

/// `x_grad` may be `y_grad`.
struct NormalizeGrad {
  Normalization norm;
  const float* mean;
  const float* variance;
  const float* y_grad;
  float* x_grad;
  float* weight_grad;
  float* bias_grad;
};

/// Any kernel. Back ends use std::visit on it, so the build fails if a back end lacks a kernel.
using Kernel = std::variant<Fill, Iota, Cast, Copy, Unary, Binary, Where, Reduce, LogSoftmax, Gemm,
                            Conv2d, Conv2dInputGrad, Conv2dWeightGrad, MaxPool2d, MaxPool2dGrad,
                            Gather, Scatter, Uniform, Argsort, SecretNormal, Attention,
                            AttentionGrad, Normalize, NormalizeGrad>;

}  // namespace weft::kernels
