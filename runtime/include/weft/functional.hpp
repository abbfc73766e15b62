#pragma once

// The functions that networks are built from, beyond those of ops.hpp. The same rules hold. So
// nothing here waits for a node, a mistake throws at the caller's line, and all are thread-safe.

#include <cstdint>
#include <optional>
#include <vector>
#include <weft/ops.hpp>

namespace weft {

// Element by element.

Tensor erf(const Tensor& x, Caller at = Caller());
/// log(1 + x), accurate near 0.
Tensor log1p(const Tensor& x, Caller at = Caller());
Tensor atan(const Tensor& x, Caller at = Caller());
/// Python's `a // b` and `a % b`. For integers they are exact up to 2^53.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
/// Either bound may be left out. The gradient passes at a bound.
Tensor clamp(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max,
             Caller at = Caller());

// Activations, of floating types.

enum class Gelu : std::uint8_t { exact, tanh };

Tensor gelu(const Tensor& x, Gelu form = Gelu::exact, Caller at = Caller());
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01, Caller at = Caller());
Tensor elu(const Tensor& x, double alpha = 1, Caller at = Caller());
Tensor silu(const Tensor& x, Caller at = Caller());
/// log(1 + exp(beta x)) / beta, or x where beta x is above the threshold.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20, Caller at = Caller());
/// clamp, except that the gradient is 0 at a bound.
Tensor hardtanh(const Tensor& x, double min = -1, double max = 1, Caller at = Caller());
Tensor relu6(const Tensor& x, Caller at = Caller());
Tensor hardsigmoid(const Tensor& x, Caller at = Caller());
Tensor hardswish(const Tensor& x, Caller at = Caller());
Tensor logsigmoid(const Tensor& x, Caller at = Caller());

// Layout.

/// Pieces of the given lengths, which must add up to that of the axis.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& lengths,
                                     std::int64_t axis = 0, Caller at = Caller());
/// Pieces of one length. The last may be shorter.
std::vector<Tensor> split(const Tensor& x, std::int64_t length, std::int64_t axis = 0,
                          Caller at = Caller());

struct PadOptions {
  enum class Mode : std::uint8_t { constant, reflect, replicate, circular };

  Mode mode = Mode::constant;
  double value = 0;  ///< For Mode::constant.
};

/// `amounts` holds a pair (before, after) for the last axis, then one for the axis before it, and
/// so on. A negative amount crops.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
           const PadOptions& options = {}, Caller at = Caller());

/// Reverses the order along each of the axes.
Tensor flip(const Tensor& x, const std::vector<std::int64_t>& axes, Caller at = Caller());
/// Repeats `x` along each axis. `counts` may have more axes than `x`, which are added in front.
Tensor repeat(const Tensor& x, const Shape& counts, Caller at = Caller());
/// The lower or upper triangle of the last two axes, and zeros elsewhere.
Tensor tril(const Tensor& x, const Operand& diagonal = 0, Caller at = Caller());
Tensor triu(const Tensor& x, const Operand& diagonal = 0, Caller at = Caller());

/// Gives `x` unchanged, and throws unless `length` is from `least` to `most`. For a plan that holds
/// only for some values of its free lengths: the check is made when they are known.
Tensor check_length(const Tensor& x, Dim length, std::int64_t least, std::int64_t most,
                    Caller at = Caller());

// Indexing. Indices are int64, and one that is out of range is an error when the op runs.

/// An index for each of the first axes of a tensor. An empty one stands for the whole axis.
using TensorIndices = std::vector<std::optional<Tensor>>;

/// Python's x[i, :, j], as `index(x, {i, {}, j})`. The indices broadcast together, and a negative
/// one counts from the end.
Tensor index(const Tensor& x, const TensorIndices& indices, Caller at = Caller());
/// A copy of `x` after x[indices] = values, or with `accumulate` after +=. Where an index repeats,
/// the last value is assigned, or all are added.
Tensor index_put(const Tensor& x, const TensorIndices& indices, const Tensor& values,
                 bool accumulate = false, Caller at = Caller());
/// A copy of `x` with the values assigned, or added, at the positions that gather would read.
Tensor scatter(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
               Caller at = Caller());
Tensor scatter_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
                   Caller at = Caller());
/// A copy of `x` with the values added at the positions that index_select would read.
Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
                 Caller at = Caller());
/// int64, with one more axis at the end.
Tensor one_hot(const Tensor& labels, Dim classes, Caller at = Caller());

// Sorting. NaN counts as the greatest value, and equal values keep their order.

struct Sorted {
  Tensor values;
  Tensor indices;  ///< The values' positions along the axis of the input.
};

Tensor argsort(const Tensor& x, std::int64_t axis = -1, bool descending = false,
               Caller at = Caller());
Sorted sort(const Tensor& x, std::int64_t axis = -1, bool descending = false, Caller at = Caller());
/// The `k` largest or smallest values, in order.
Sorted topk(const Tensor& x, Dim k, std::int64_t axis = -1, bool largest = true,
            Caller at = Caller());

// Along axes.

/// The running sum or product. That of integers or bools is int64.
Tensor cumsum(const Tensor& x, std::int64_t axis, Caller at = Caller());
Tensor cumprod(const Tensor& x, std::int64_t axis, Caller at = Caller());
/// log(cumsum(exp(x))), without overflow.
Tensor logcumsumexp(const Tensor& x, std::int64_t axis, Caller at = Caller());

/// Equal minima share the gradient.
Tensor amin(const Tensor& x, Caller at = Caller());
Tensor amin(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());
Tensor argmin(const Tensor& x, std::int64_t axis, bool keepdim = false, Caller at = Caller());

/// Several axes, each at most once: `sum(x, {0, 2}, false)`. An empty list means all axes.
using Axes = std::vector<std::int64_t>;

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim, Caller at = Caller());
Tensor mean(const Tensor& x, const Axes& axes, bool keepdim, Caller at = Caller());
Tensor amax(const Tensor& x, const Axes& axes, bool keepdim, Caller at = Caller());
Tensor amin(const Tensor& x, const Axes& axes, bool keepdim, Caller at = Caller());
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim = false, Caller at = Caller());
/// The variance: the sum of squared deviations, divided by the number of elements minus
/// `correction`.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdim = false, double correction = 1,
           Caller at = Caller());

// Convolution and pooling. In one dimension x is [batch, channels, length], in two it is
// [batch, channels, height, width], and in three [batch, channels, depth, height, width].

/// Depth, height and width, or one number for all three.
struct Size3d {
  constexpr Size3d(std::int64_t all) : depth(all), height(all), width(all) {}
  constexpr Size3d(std::int64_t planes, std::int64_t rows, std::int64_t columns)
      : depth(planes), height(rows), width(columns) {}

  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;
};

struct Conv3dOptions {
  Size3d stride = 1;
  Size3d padding = 0;
  Size3d dilation = 1;
  std::int64_t groups = 1;
};

/// `Size` is std::int64_t, Size2d or Size3d.
template <class Size>
struct ConvTransposeOptions {
  Size stride = 1;
  Size padding = 0;
  Size output_padding = 0;  ///< Lengthens the result. Less than the stride or the dilation.
  Size dilation = 1;
  std::int64_t groups = 1;
};

using ConvTranspose1dOptions = ConvTransposeOptions<std::int64_t>;
using ConvTranspose2dOptions = ConvTransposeOptions<Size2d>;
using ConvTranspose3dOptions = ConvTransposeOptions<Size3d>;

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

struct Pool1dOptions {
  std::optional<std::int64_t> stride;  ///< By default, the kernel's size.
  std::int64_t padding = 0;
  bool ceil_mode = false;
};

struct Pool3dOptions {
  std::optional<Size3d> stride;
  Size3d padding = 0;
  bool ceil_mode = false;
};

struct AvgPool1dOptions {
  std::optional<std::int64_t> stride;
  std::int64_t padding = 0;
  bool count_include_pad = true;
  bool ceil_mode = false;
};

struct AvgPool2dOptions {
  std::optional<Size2d> stride;
  Size2d padding = 0;
  bool count_include_pad = true;
  bool ceil_mode = false;
};

struct AvgPool3dOptions {
  std::optional<Size3d> stride;
  Size3d padding = 0;
  bool count_include_pad = true;
  bool ceil_mode = false;
};

/// The weight is [out, in / groups, length].
Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv1dOptions& options = {}, Caller at = Caller());
/// The weight is [out, in / groups, depth, height, width].
Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv3dOptions& options = {}, Caller at = Caller());
/// The weight of a transposed convolution is [in, out / groups, kernel...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {},
                        const ConvTranspose1dOptions& options = {}, Caller at = Caller());
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {},
                        const ConvTranspose2dOptions& options = {}, Caller at = Caller());
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {},
                        const ConvTranspose3dOptions& options = {}, Caller at = Caller());
Tensor max_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options = {},
                  Caller at = Caller());
Tensor avg_pool3d(const Tensor& x, Size3d kernel, const AvgPool3dOptions& options = {},
                  Caller at = Caller());
Tensor max_pool1d(const Tensor& x, std::int64_t kernel, const Pool1dOptions& options = {},
                  Caller at = Caller());
Tensor avg_pool1d(const Tensor& x, std::int64_t kernel, const AvgPool1dOptions& options = {},
                  Caller at = Caller());
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const AvgPool2dOptions& options = {},
                  Caller at = Caller());
/// These choose their windows so that the result has the size `out`.
Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t out, Caller at = Caller());
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d out, Caller at = Caller());
Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t out, Caller at = Caller());
Tensor adaptive_max_pool2d(const Tensor& x, Size2d out, Caller at = Caller());
Tensor adaptive_avg_pool3d(const Tensor& x, Size3d out, Caller at = Caller());
Tensor adaptive_max_pool3d(const Tensor& x, Size3d out, Caller at = Caller());

struct InterpolateOptions {
  /// `linear` is also PyTorch's bilinear and trilinear, and `cubic` is its bicubic.
  enum class Mode : std::uint8_t { nearest, nearest_exact, linear, cubic };

  /// Give one of these two: a number for each axis after the channels, or one for all of them.
  std::vector<Dim> size;
  std::vector<double> scale_factor;
  Mode mode = Mode::nearest;
  bool align_corners = false;  ///< For Mode::linear and Mode::cubic.
};

/// Resizes the one to three axes after the channels. The nearest modes take any type.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options, Caller at = Caller());

// Norms. Without a weight they scale by 1, and without a bias they shift by 0.

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;  ///< The batch's share in the running statistics.
  double eps = 1e-5;
};

/// x is [batch, channels, ...], and the others are [channels]. In training it normalises by the
/// batch's statistics and changes the running ones in place, unless a channel has fewer than two
/// values: such a batch is treated as in evaluation.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& bias = {},
                  const BatchNormOptions& options = {}, Caller at = Caller());
/// Over the last axes of x, which have the given shape, as the weight and the bias do.
Tensor layer_norm(const Tensor& x, const Shape& shape, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, Caller at = Caller());
/// x is [batch, channels, ...], and the weight and the bias are [channels].
Tensor group_norm(const Tensor& x, std::int64_t groups, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, Caller at = Caller());

/// Normalises each channel of each row by its own statistics: a group norm with a group for each
/// channel.
Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                     const std::optional<Tensor>& bias = {}, double eps = 1e-5,
                     Caller at = Caller());
/// Divides by the root of the mean square over the last axes, which have the given shape. By
/// default `eps` is the machine epsilon of the type.
Tensor rms_norm(const Tensor& x, const Shape& shape, const std::optional<Tensor>& weight = {},
                std::optional<double> eps = {}, Caller at = Caller());

// One recurrent layer in one direction, over x [time, batch, in].

/// The gates lie one after another: r, z, n in a GRU, and i, f, g, o in an LSTM.
struct RecurrentWeights {
  Tensor weight_ih;  ///< [gates * hidden, in]
  Tensor weight_hh;  ///< [gates * hidden, hidden]
  std::optional<Tensor> bias_ih;
  std::optional<Tensor> bias_hh;
};

/// Each part is [batch, hidden]. An undefined part starts at zero.
struct RecurrentState {
  Tensor hidden;
  Tensor cell;  ///< Of an LSTM only.
  /// In a starting state, for padded rows: int64[batch], the steps of each row that are not
  /// padding. As with PyTorch's packed sequences, the others give zeros, and leave the state as it
  /// is.
  Tensor lengths;
};

struct Recurrence {
  Tensor output;         ///< The hidden state at each time: [time, batch, hidden].
  RecurrentState state;  ///< After the last step.
};

enum class Direction : std::uint8_t { forward, reverse };
enum class Nonlinearity : std::uint8_t { tanh, relu };

Recurrence rnn(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start = {},
               Direction direction = Direction::forward,
               Nonlinearity nonlinearity = Nonlinearity::tanh, Caller at = Caller());
Recurrence gru(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start = {},
               Direction direction = Direction::forward, Caller at = Caller());
Recurrence lstm(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start = {},
                Direction direction = Direction::forward, Caller at = Caller());

// Attention.

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. A bool mask is true where a query may attend; a floating
  /// mask is added to the scores.
  std::optional<Tensor> mask;
  double dropout = 0;
  bool causal = false;          ///< Query i attends to the keys up to i. Works with a mask too.
  std::optional<double> scale;  ///< By default, 1 / sqrt(width).
  /// Grouped-query attention: along the third axis from the end, the key and the value may have
  /// fewer heads, each of which serves several neighbouring heads of the query.
  bool enable_gqa = false;
};

/// query [..., queries, width], key [..., keys, width] and value [..., keys, out] give
/// [..., queries, out]. A query that may attend to no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {}, Caller at = Caller());

// Losses. Each is a mean, unless a Reduction says otherwise.

enum class Reduction : std::uint8_t { mean, sum, none };

struct ClassLossOptions {
  std::optional<Tensor> weight;              ///< One for each class. The mean is weighted too.
  std::optional<std::int64_t> ignore_index;  ///< A label that does not count.
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;  ///< The share of each label that is spread over all classes.
};

/// logits [batch, classes, ...] and int64 labels [batch, ...]. cross_entropy also takes each
/// class's probability as its labels, in the shape of the logits.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const ClassLossOptions& options,
                     Caller at = Caller());
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels,
                const ClassLossOptions& options, Caller at = Caller());
/// In these three the shapes must be equal. `pos_weight` broadcasts to them.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& pos_weight = {},
                                        Caller at = Caller());
Tensor l1_loss(const Tensor& output, const Tensor& target, Caller at = Caller());
Tensor huber_loss(const Tensor& output, const Tensor& target, double delta = 1,
                  Caller at = Caller());

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const std::optional<Tensor>& pos_weight,
                                        Reduction reduction, Caller at = Caller());
Tensor mse_loss(const Tensor& output, const Tensor& target, Reduction reduction,
                Caller at = Caller());
Tensor l1_loss(const Tensor& output, const Tensor& target, Reduction reduction,
               Caller at = Caller());
Tensor huber_loss(const Tensor& output, const Tensor& target, double delta, Reduction reduction,
                  Caller at = Caller());

}  // namespace weft
