// ONNX's ops for layers: matrix products, norms, dropout, noise, attention and recurrent layers.

#include <algorithm>
#include <cmath>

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

Tensor instance_norm_node(Conversion& s) {
  return group_norm(s.in(), s.in().size(1), s.in(1), s.in(2), s.real("epsilon", 1e-5));
}

Tensor rms_norm_node(Conversion& s) {
  const Shape last = part_of(s.in().shape(), s.axis(-1), s.in().rank());
  s.ignore("stash_type");
  return rms_norm(s.in(), last, broadcast_to(s.in(1), last), s.real("epsilon", 1e-5));
}

/// Normal noise, in training and in evaluation.
Tensor noise(Conversion& s, const Shape& shape, DType usual) {
  const auto dtype = dtype_from_number(s.integer("dtype", type_number(usual)));
  support(dtype.has_value(), "noise of this type");
  s.ignore("seed");
  return randn(shape, dtype.value_or(usual)) * s.real("scale", 1) + s.real("mean", 0);
}

Tensor normal_node(Conversion& s) {
  const auto shape = s.find<Integers>("shape");
  require(shape.has_value(), "the attribute shape is missing");
  support(!s.graph.exported_batch, "noise of a fixed shape, beside a free batch size,");
  return noise(s, shape.value_or(Integers()), DType::float32);
}

Tensor normal_like_node(Conversion& s) {
  const Tensor& like = s.value(0).tensor;
  support(!s.graph.exported_batch || !like.shape().is_fixed(),
          "noise of a fixed shape, beside a free batch size,");
  return noise(s, like.shape(), like.dtype());
}

Tensor attention_node(Conversion& s) {
  support(!s.has(4) && !s.has(5) && !s.has(6), "a cache of keys and values");
  support(s.real("softcap", 0) == 0, "softcap");
  s.ignore("softmax_precision");
  s.ignore("qk_matmul_output_mode");  // It concerns only the fourth output.
  s.ignore("q_num_heads");
  s.ignore("kv_num_heads");
  const bool has_heads = s.in().rank() == 4;
  const auto by_head = [&](std::size_t i) {
    Tensor x = s.in(i);
    if (has_heads) return x;
    const std::int64_t heads = s.integer(i == 0 ? "q_num_heads" : "kv_num_heads");
    return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
  };
  const Tensor y = scaled_dot_product_attention(
      by_head(0), by_head(1), by_head(2),
      {s.maybe(3), 0, s.flag("is_causal"), s.find<double>("scale"), true});
  return has_heads ? y : flatten(transpose(y, 1, 2), 2);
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
    support(s.flag("linear_before_reset") || !s.has(4),
            "sequence_lens without linear_before_reset");
    return s.flag("linear_before_reset") ? gru(x, weights, start, direction)
                                         : early_reset_gru(x, weights, start.hidden, direction);
  }
  const bool is_tanh = activations_are({"Tanh"});
  support(is_tanh || activations_are({"Relu"}), others);
  return rnn(x, weights, start, direction, is_tanh ? Nonlinearity::tanh : Nonlinearity::relu);
}

template <const Gates& gates>
Tensor recurrent(Conversion& s) {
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
        recur(s, gates, x, weights, {start(5), start(6), s.maybe(4).value_or(Tensor())},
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
      {"Attention", {attention_node}},
      {"BatchNormalization", {batch_norm_node}},
      {"Dropout", {dropout_node, 0b110}},
      {"GRU", {recurrent<gru_gates>}},
      {"Gemm", {gemm}},
      {"InstanceNormalization", {instance_norm_node}},
      {"LSTM", {recurrent<lstm_gates>}},
      {"LayerNormalization", {layer_norm_node}},
      {"MatMul", {[](Conversion& s) { return matmul(s.in(0), s.in(1)); }}},
      {"RMSNormalization", {rms_norm_node}},
      {"RandomNormal", {normal_node}},
      {"RandomNormalLike", {normal_like_node}},
      {"RNN", {recurrent<rnn_gates>}},
      {mask_op, {mask_node, 0b110}},
  };
  for (auto& [name, converter] : ops) converter.is_layer = true;
  return ops;
}

}  // namespace weft::onnx
