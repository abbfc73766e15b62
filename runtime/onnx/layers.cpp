// ONNX's ops for layers: matrix products, convolution, pooling, norms, dropout and recurrent
// layers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/onnx/conversion.hpp"
#include "runtime/onnx/gates.hpp"
#include "runtime/onnx/import.hpp"

namespace weft::onnx {
namespace {

Tensor gemm(Conversion& s) {
  const std::size_t rank = s.in(0).rank();
  // From opset 29 on, the first input may have other numbers of axes.
  const bool is_general = s.graph.opset >= 29;
  require((is_general ? rank > 0 : rank == 2) && s.in(1).rank() == 2, "needs two matrices");
  s.ignore_before(7, "broadcast");
  const Tensor a = s.flag("transA") && rank > 1 ? transpose(s.in(0), -2, -1) : s.in(0);
  const Tensor b = s.in(1);
  const double alpha = s.real("alpha", 1);
  const double beta = s.real("beta", 1);
  const std::optional<Tensor> c = is_general && beta == 0 ? std::nullopt : s.maybe(2);
  const bool transposed = s.flag("transB");
  if (transposed && alpha == 1 && beta == 1 && c && c->shape() == Shape{b.size(0)}) {
    return linear(a, b, c);
  }
  Tensor y = transposed ? linear(a, b) : matmul(a, b);
  if (alpha != 1) y = y * alpha;
  if (!c) return y;
  return y + (beta == 1 ? *c : *c * beta);
}

// Convolution and pooling. A sequence is treated as an image of one row.

Tensor as_images(const Tensor& x) {
  support(x.rank() == 3 || x.rank() == 4, "a window over other than one or two axes");
  return x.rank() == 3 ? unsqueeze(x, 2) : x;
}

Tensor like_input(const Conversion& s, const Tensor& images) {
  return s.in().rank() == 3 ? squeeze(images, 2) : images;
}

Size2d pair(const Integers& numbers) {
  return {numbers[0], numbers[1]};
}

/// The window of a Conv or pooling node, read from its attributes. Each list has the height first,
/// and then the width.
struct Window {
  Window(Conversion& s, const Shape& images, const Integers& weight_size = {}) {
    const std::size_t axes = s.in().rank() - 2;
    const auto read = [&](const std::string& name, const Integers& otherwise, std::int64_t least) {
      constexpr std::int64_t most = 65536;
      const Integers given = s.find<Integers>(name).value_or(otherwise);
      const auto fits = [&](std::int64_t n) { return n >= least && n <= most; };
      require(given.size() == otherwise.size() && std::ranges::all_of(given, fits),
              "{} must be {} numbers from {} to {}", name, otherwise.size(), least, most);
      return given;
    };
    const auto widened = [&](Integers numbers, std::int64_t height) {
      if (axes == 1) numbers.insert(numbers.begin(), height);
      return numbers;
    };
    kernel =
        widened(read("kernel_shape", weight_size.empty() ? Integers(axes) : weight_size, 1), 1);
    stride = widened(read("strides", Integers(axes, 1), 1), 1);
    dilation = widened(read("dilations", Integers(axes, 1), 1), 1);
    const Integers pads = read("pads", Integers(2 * axes), 0);
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    before = widened({pads.begin(), middle}, 0);
    after = widened({middle, pads.end()}, 0);

    const std::string mode = s.text("auto_pad", "NOTSET");
    const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
    support(same || mode == "NOTSET" || mode == "VALID", "the auto_pad " + mode);
    const bool rounds_up = weight_size.empty() && s.flag("ceil_mode") && mode == "NOTSET";
    for (std::size_t i = 0; i < 2; ++i) {
      const bool is_free = images[i + 2].has_named_length();
      support(!is_free || stride[i] == 1 || !(same || rounds_up),
              "auto_pad or ceil_mode with a stride, along a free length,");
      // With a stride of 1, the padding is the same at every length.
      const std::int64_t length = is_free ? 1 : std::int64_t{images[i + 2]};
      const std::int64_t reach = (kernel[i] - 1) * dilation[i] + 1;
      if (same) {
        const std::int64_t last = (length - 1) / stride[i] * stride[i];
        const std::int64_t total = std::max<std::int64_t>(last + reach - length, 0);
        before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
        after[i] = total - before[i];
      }
      // ceil_mode adds one more window, unless that window would start in the padding.
      const std::int64_t room = before[i] + length + after[i] - reach;
      const std::int64_t extra = (stride[i] - room % stride[i]) % stride[i];
      if (rounds_up && room + extra < before[i] + length) overhang[i] = extra;
    }
  }

  /// Whether Weft's pools can do the padding themselves.
  bool is_plain() const {
    return before == after && overhang == Integers{0, 0} && 2 * before[0] <= kernel[0] &&
           2 * before[1] <= kernel[1];
  }

  Tensor padded(const Tensor& images, double fill, double beyond) const {
    const Tensor x = pad(images, {before[1], after[1], before[0], after[0]}, {.value = fill});
    return pad(x, {0, overhang[1], 0, overhang[0]}, {.value = beyond});
  }

  Integers kernel;
  Integers stride;
  Integers dilation;
  Integers before;
  Integers after;
  Integers overhang{0, 0};  ///< How far the last window extends past the padding.
};

Tensor conv(Conversion& s) {
  const Tensor x = as_images(s.in(0));
  const Shape weight = s.in(1).shape();
  require(weight.rank() == s.in(0).rank(), "the weight {} does not fit the input", weight);
  const Window w(s, x.shape(), {weight.begin() + 2, weight.end()});
  const bool even = w.before == w.after;
  const Conv2dOptions options{pair(w.stride), even ? pair(w.before) : 0, pair(w.dilation),
                              s.integer("group", 1)};
  const Tensor images = even ? x : w.padded(x, 0, 0);
  return like_input(s, conv2d(images, as_images(s.in(1)), s.maybe(2), options));
}

Window pooling(Conversion& s, const Tensor& images) {
  Window w(s, images.shape());
  support(w.dilation == Integers{1, 1}, "dilation");
  return w;
}

Tensor max_pool(Conversion& s) {
  const DType dtype = s.in().dtype();
  const Tensor x = as_images(s.in()).to(dtype == DType::uint8 ? DType::float32 : dtype);
  const Window w = pooling(s, x);
  s.ignore("storage_order");  // It affects only the second output, the indices.
  constexpr double lowest = -std::numeric_limits<double>::infinity();
  const Tensor y = max_pool2d(w.is_plain() ? x : w.padded(x, lowest, lowest), pair(w.kernel),
                              {pair(w.stride), w.is_plain() ? pair(w.before) : 0});
  return like_input(s, y).to(dtype);
}

Tensor average_pool(Conversion& s) {
  const Tensor x = as_images(s.in());
  const Window w = pooling(s, x);
  const bool counts_padding = s.flag("count_include_pad");
  if (w.is_plain()) {
    return like_input(
        s, avg_pool2d(x, pair(w.kernel), {pair(w.stride), pair(w.before), counts_padding}));
  }
  const auto means = [&](const Tensor& images, double fill) {
    return avg_pool2d(w.padded(images, fill, 0), pair(w.kernel), {pair(w.stride)});
  };
  const Tensor shares =
      means(ones({1, 1, x.size(2), x.size(3)}, x.dtype()), counts_padding ? 1 : 0);
  return like_input(s, means(x, 0) / shares);
}

template <Tensor (*reduce)(const Tensor&, const Axes&, bool, Caller)>
Tensor global_pool(Conversion& s) {
  Axes axes;
  for (std::int64_t axis = 2; axis < rank_of(s.in().shape()); ++axis) axes.push_back(axis);
  return axes.empty() ? s.in() : reduce(s.in(), axes, true, Caller());
}

// Norms and dropout. Their mode comes from Conversion::training, and not from the mode in which the
// model was exported.

Tensor batch_norm_node(Conversion& s) {
  BatchNormOptions options{s.training, 1 - s.real("momentum", 0.9), s.real("epsilon", 1e-5)};
  Tensor mean = s.in(3);
  Tensor variance = s.in(4);
  s.flag("training_mode");  // Checks the attribute's type, and marks it as read.
  s.ignore_before(7, "is_test");
  support(s.graph.opset >= 9 || s.flag("spatial", true), "spatial = 0");
  // Running statistics can be updated only if they are buffers. Otherwise the node always runs in
  // the mode that the file gives it.
  if (mean.name().empty() || variance.name().empty()) {
    options.training = uses_batch_statistics(s.node, s.graph.opset);
    mean = reshape(mean, mean.shape());
    variance = reshape(variance, variance.shape());
  }
  return batch_norm(s.in(0), mean, variance, s.in(1), s.in(2), options);
}

Tensor layer_norm_node(Conversion& s) {
  const Tensor x = s.in();
  const std::int64_t axis = s.axis(-1);
  const double eps = s.real("epsilon", 1e-5);
  s.ignore("stash_type");
  if (s.wants(1) || s.wants(2)) {
    const Shape kept = spliced(x.shape(), axis, x.rank(), Integers(x.rank() - axis, 1));
    const Tensor rows = flatten(x, axis);
    s.more.push_back(reshape(mean(rows, -1), kept));
    s.more.push_back(reshape(1 / sqrt(var(rows, {-1}, false, 0) + eps), kept));
  }
  const Shape last = part_of(x.shape(), axis, x.rank());
  const auto fitted = [&](std::size_t i) {
    const std::optional<Tensor> given = s.maybe(i);
    return !given || given->shape() == last ? given : broadcast_to(*given, last);
  };
  return layer_norm(x, last, fitted(1), fitted(2), eps);
}

Tensor instance_norm(Conversion& s) {
  return group_norm(s.in(), s.in().size(1), s.in(1), s.in(2), s.real("epsilon", 1e-5));
}

Tensor dropout_node(Conversion& s) {
  const double ratio = s.has(1) ? s.number(1) : s.real("ratio", 0.5);
  s.ignore("seed");
  s.ignore_before(7, "is_test");
  if (!s.wants(1)) return dropout(s.in(), ratio, s.training);
  const Tensor scale = dropout(ones_like(s.in()), ratio, s.training);
  const Tensor kept = ne(scale, 0);
  s.more.push_back(s.graph.opset < 10 ? kept.to(scale.dtype()) : kept);
  return s.in() * scale;
}

Tensor mask_node(Conversion& s) {
  const double keep = s.number(1);
  support(std::abs(keep - s.number(2)) < 1e-6, "a random mask that is not scaled as dropout is");
  const Tensor& like = s.value(0).tensor;
  Shape shape = like.shape();
  if (const auto rows = s.graph.exported_batch;
      rows && shape.rank() > 0 && shape[0] == Dim(*rows)) {
    shape[0] = batch;
  }
  return dropout(ones(shape, like.dtype()), 1 - keep, s.training);
}

// Recurrent layers.

/// One direction's weights, from ONNX's W, R and B.
RecurrentWeights weights_of(const Conversion& s, const Gates& gates, std::int64_t direction) {
  const auto reordered = [&](const Tensor& x) {
    const std::int64_t count = std::ssize(gates.from_onnx);
    const std::vector<Tensor> parts = split_with_sizes(x, Integers(count, x.size(0) / count));
    std::vector<Tensor> in_order;
    for (const std::int64_t gate : gates.from_onnx) in_order.push_back(parts[gate]);
    return cat(in_order);
  };
  const auto own = [&](std::size_t input) { return select(s.in(input), 0, direction); };
  RecurrentWeights weights{reordered(own(1)), reordered(own(2))};
  if (s.has(3)) {
    const auto biases = split_with_sizes(own(3), Integers(2, weights.weight_hh.size(0)));
    weights.bias_ih = reordered(biases[0]);
    weights.bias_hh = reordered(biases[1]);
  }
  return weights;
}

/// ONNX's default GRU, which unlike PyTorch's resets the state before it multiplies it.
Recurrence early_reset_gru(const Tensor& x, const RecurrentWeights& w, Tensor state,
                           Direction direction) {
  const std::int64_t hidden = w.weight_hh.size(1);
  const Integers sizes{2 * hidden, hidden};
  Tensor from_input = linear(x, w.weight_ih, w.bias_ih);
  if (w.bias_hh) from_input = from_input + *w.bias_hh;
  const std::vector<Tensor> carried = split_with_sizes(w.weight_hh, sizes);
  if (!state.defined()) state = zeros({x.size(1), hidden}, x.dtype());
  std::vector<Tensor> at_time;
  for (std::int64_t step = 0; step < x.size(0); ++step) {
    const Tensor now = select(from_input, 0, direction == Direction::reverse ? -1 - step : step);
    const auto input = split_with_sizes(now, sizes, 1);
    const auto gates = split(sigmoid(input[0] + linear(state, carried[0])), hidden, 1);
    const Tensor candidate = tanh(input[1] + linear(gates[0] * state, carried[1]));
    state = at_time.emplace_back(candidate + gates[1] * (state - candidate));
  }
  if (direction == Direction::reverse) std::ranges::reverse(at_time);
  return {stack(at_time), {state}};
}

Recurrence recur(Conversion& s, const Gates& gates, const Tensor& x,
                 const RecurrentWeights& weights, const RecurrentState& start,
                 Direction direction) {
  const auto given = s.find<Names>("activations");
  const auto activations_are = [&](const Names& names) {
    for (std::size_t i = 0; given && i < given->size(); ++i) {
      if ((*given)[i] != names[i % names.size()]) return false;
    }
    return true;
  };
  constexpr std::string_view others = "this choice of activations";
  if (&gates == &lstm_gates) {
    support(activations_are({"Sigmoid", "Tanh", "Tanh"}), others);
    support(!s.flag("input_forget"), "input_forget");
    return lstm(x, weights, start, direction);
  }
  if (&gates == &gru_gates) {
    support(activations_are({"Sigmoid", "Tanh"}), others);
    return s.flag("linear_before_reset") ? gru(x, weights, start, direction)
                                         : early_reset_gru(x, weights, start.hidden, direction);
  }
  const bool is_tanh = activations_are({"Tanh"});
  support(is_tanh || activations_are({"Relu"}), others);
  return rnn(x, weights, start, direction, is_tanh ? Nonlinearity::tanh : Nonlinearity::relu);
}

template <const Gates& gates>
Tensor recurrent(Conversion& s) {
  support(!s.has(4), "sequence_lens");
  support(!s.has(7), "a peephole");
  const std::string way = s.text("direction", "forward");
  support(way == "forward" || way == "reverse" || way == "bidirectional", "the direction " + way);
  const bool batch_first = s.flag("layout");
  s.ignore_before(7, "output_sequence");
  s.ignore("hidden_size");  // The weights' shapes give it.
  const Tensor x = batch_first ? transpose(s.in(), 0, 1) : s.in();
  const std::int64_t state_axis = batch_first ? 1 : 0;

  std::vector<Tensor> outputs;
  std::vector<Tensor> hidden;
  std::vector<Tensor> cells;
  for (std::int64_t d = 0; d < (way == "bidirectional" ? 2 : 1); ++d) {
    const auto start = [&](std::size_t i) {
      return s.has(i) ? select(s.in(i), state_axis, d) : Tensor();
    };
    const RecurrentWeights weights = weights_of(s, gates, d);
    const Recurrence result =
        recur(s, gates, x, weights, {start(5), start(6)},
              d == 1 || way == "reverse" ? Direction::reverse : Direction::forward);
    outputs.push_back(result.output);
    hidden.push_back(result.state.hidden);
    cells.push_back(result.state.cell);
  }
  s.more.push_back(s.wants(1) ? stack(hidden, state_axis) : Tensor());
  if (s.wants(2) && &gates == &lstm_gates) s.more.push_back(stack(cells, state_axis));
  if (!s.wants(0)) return {};
  return batch_first ? permute(stack(outputs, 1), {2, 0, 1, 3}) : stack(outputs, 1);
}

}  // namespace

Converters layer_ops() {
  Converters ops{
      {"AveragePool", {average_pool}},
      {"BatchNormalization", {batch_norm_node}},
      {"Conv", {conv}},
      {"Dropout", {dropout_node, 0b110}},
      {"GRU", {recurrent<gru_gates>}},
      {"Gemm", {gemm}},
      {"GlobalAveragePool", {global_pool<mean>}},
      {"GlobalMaxPool", {global_pool<amax>}},
      {"InstanceNormalization", {instance_norm}},
      {"LSTM", {recurrent<lstm_gates>}},
      {"LayerNormalization", {layer_norm_node}},
      {"MatMul", {[](Conversion& s) { return matmul(s.in(0), s.in(1)); }}},
      {"MaxPool", {max_pool}},
      {"RNN", {recurrent<rnn_gates>}},
      {mask_op, {mask_node, 0b110}},
  };
  for (auto& [name, converter] : ops) converter.is_layer = true;
  return ops;
}

}  // namespace weft::onnx
