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

// Along axes.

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
/// The variance: the sum of squared deviations, divided by the number of elements minus
/// `correction`.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdim = false, double correction = 1,
           Caller at = Caller());

// Convolution and pooling. In one dimension x is [batch, channels, length], and in two it is
// [batch, channels, height, width].

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

struct Pool1dOptions {
  std::optional<std::int64_t> stride;  ///< By default, the kernel's size.
  std::int64_t padding = 0;
};

struct AvgPool1dOptions {
  std::optional<std::int64_t> stride;
  std::int64_t padding = 0;
  bool count_include_pad = true;
};

struct AvgPool2dOptions {
  std::optional<Size2d> stride;
  Size2d padding = 0;
  bool count_include_pad = true;
};

/// The weight is [out, in / groups, length].
Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv1dOptions& options = {}, Caller at = Caller());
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
};

/// query [..., queries, width], key [..., keys, width] and value [..., keys, out] give
/// [..., queries, out]. A query that may attend to no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {}, Caller at = Caller());

// Losses: each is a mean.

struct ClassLossOptions {
  std::optional<Tensor> weight;              ///< One for each class. The mean is weighted too.
  std::optional<std::int64_t> ignore_index;  ///< A label that does not count.
};

/// logits [batch, classes, ...] and int64 labels [batch, ...].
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

}  // namespace weft
