// Recurrent layers. Each stays a single op in a plan, and is unrolled where it runs.
//
// Inputs: x [time, batch, in], weight_ih, weight_hh, bias_ih, bias_hh, the parts of the
// starting state, and perhaps the rows' lengths. Outputs: the hidden state at each time, and the
// parts of the last state.

#include <weft/functional.hpp>
#include <weft/interceptor.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

using State = std::vector<Tensor>;

constexpr std::size_t first_state = 5;
// Each time step is unrolled into instructions, so this bounds the work that one op of a plan can
// ask for.
constexpr std::int64_t max_steps = 16384;

struct CellKind {
  Op op;
  std::int64_t gates;
  std::size_t state_parts;
  /// The next state, from the products of the weights with the input and with the hidden state.
  State (*step)(const Settings& s, const Tensor& from_input, const Tensor& from_hidden,
                const State& state);
};

State rnn_step(const Settings& s, const Tensor& from_input, const Tensor& from_hidden,
               const State& /*state*/) {
  const Tensor total = from_input + from_hidden;
  return {s.integer(1) == 0 ? tanh(total) : relu(total)};
}

State gru_step(const Settings& /*s*/, const Tensor& from_input, const Tensor& from_hidden,
               const State& state) {
  const std::int64_t hidden = state[0].size(1);
  const auto input = split_with_sizes(from_input, {2 * hidden, hidden}, 1);
  const auto carried = split_with_sizes(from_hidden, {2 * hidden, hidden}, 1);
  const auto gates = split(sigmoid(input[0] + carried[0]), hidden, 1);
  const Tensor& reset = gates[0];
  const Tensor& update = gates[1];
  const Tensor candidate = tanh(input[1] + reset * carried[1]);
  return {candidate + update * (state[0] - candidate)};
}

State lstm_step(const Settings& /*s*/, const Tensor& from_input, const Tensor& from_hidden,
                const State& state) {
  const auto gates = split(from_input + from_hidden, state[0].size(1), 1);
  const Tensor input = sigmoid(gates[0]);
  const Tensor kept = sigmoid(gates[1]) * state[1];
  const Tensor cell = kept + input * tanh(gates[2]);
  const Tensor output = sigmoid(gates[3]);
  return {output * tanh(cell), cell};
}

constexpr CellKind rnn_cell{Op::rnn, 1, 1, rnn_step};
constexpr CellKind gru_cell{Op::gru, 3, 1, gru_step};
constexpr CellKind lstm_cell{Op::lstm, 4, 2, lstm_step};

constexpr std::string_view not_a_sequence = "the input must be [time, batch, in], and is {}";
constexpr std::string_view not_a_weight = "weight_hh must be [{} * hidden, hidden], and is {}";

template <const CellKind& kind>
std::vector<Spec> infer_layer(const Signature& s) {
  const Shape& x = s.in(0).shape;
  const Shape& weight_hh = s.in(2).shape;
  require_floating(s.in(0));
  const std::size_t reals = first_state + kind.state_parts;
  for (const Spec* input : s.inputs.first(reals)) require_same_type(s.in(0), *input);
  for (std::size_t i = 0; i < s.attributes.size(); ++i) require_flag(s.integer(i));
  require(x.rank() == 3, not_a_sequence, x);
  require(x[0].has_named_length() ||
              (x[0].is_fixed() && x[0].factor() > 0 && x[0].factor() <= max_steps),
          "the input {} must have a fixed number of steps, from 1 to {}, or a named one", x,
          max_steps);
  require(weight_hh.rank() == 2 && weight_hh.is_fixed() && weight_hh[1] != Dim(0) &&
              weight_hh[0] == weight_hh[1] * kind.gates,
          not_a_weight, kind.gates, weight_hh);

  const auto require_shape = [&](std::size_t i, std::string_view name, const Shape& shape) {
    require(s.in(i).shape == shape, "for the input {}, {} must be {}, and is {}", x, name, shape,
            s.in(i).shape);
  };
  const Dim hidden = weight_hh[1];
  require_shape(1, "weight_ih", {weight_hh[0], x[2]});
  require_shape(3, "bias_ih", {weight_hh[0]});
  require_shape(4, "bias_hh", {weight_hh[0]});
  std::vector<Spec> outputs{{s.in(0).dtype, {x[0], x[1], hidden}}};
  for (std::size_t i = first_state; i < reals; ++i) {
    require_shape(i, "the state", {x[1], hidden});
    outputs.push_back(s.in(i));
  }
  if (s.inputs.size() > reals) {
    require(s.in(reals).dtype == DType::int64, "the lengths must be int64, and are {}",
            s.in(reals));
    require_shape(reals, "the lengths", {x[1]});
  }
  return outputs;
}

template <const CellKind& kind>
std::vector<Tensor> unroll(const Settings& s, std::span<const Tensor> inputs) {
  const Shape x = inputs[0].shape();
  const std::int64_t steps = x[0];
  // One matrix product transforms the inputs of all time steps. It adds both biases, except in a
  // GRU, where the reset gate multiplies a part of bias_hh.
  const bool gated = kind.op == Op::gru;
  const Tensor products = linear(reshape(inputs[0], {steps * x[1], x[2]}), inputs[1],
                                 gated ? inputs[3] : inputs[3] + inputs[4]);
  const std::optional<Tensor> bias = gated ? std::optional(inputs[4]) : std::nullopt;
  std::vector<Tensor> at_time = split_with_sizes(products, Integers(steps, x[1]));
  const auto start = inputs.subspan(first_state, kind.state_parts);
  const bool is_padded = inputs.size() > first_state + kind.state_parts;
  const Tensor lengths = is_padded ? unsqueeze(inputs.back(), 1) : Tensor();
  State state(start.begin(), start.end());
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t time = s.integer(0) == 0 ? step : steps - 1 - step;
    Tensor& now = at_time[time];
    State next = kind.step(s, now, linear(state[0], inputs[2], bias), state);
    now = next[0];
    if (is_padded) {
      const Tensor counts = gt(lengths, time);
      now = where(counts, now, 0);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(counts, next[i], state[i]);
    }
    state = std::move(next);
  }
  state.insert(state.begin(), reshape(cat(at_time), {steps, x[1], inputs[2].size(1)}));
  return state;
}

template <const CellKind& kind>
Definition define_layer(std::string_view name) {
  return {
      .name = name,
      .min_inputs = first_state + kind.state_parts,
      .max_inputs = first_state + kind.state_parts + 1,
      .fields = {{"reverse", Kind::integer}},
      .infer = infer_layer<kind>,
      .decompose = unroll<kind>,
  };
}

Recurrence recur(const CellKind& kind, const Tensor& x, const RecurrentWeights& weights,
                 const RecurrentState& start, Attributes attributes, Caller at) {
  const Frame frame(at);
  const Check check{to_string(kind.op), at};
  const Shape weight_hh = weights.weight_hh.shape();
  check(x.rank() == 3, not_a_sequence, x.shape());
  check(weight_hh.rank() == 2, not_a_weight, kind.gates, weight_hh);
  check(kind.state_parts == 2 || !start.cell.defined(), "has no cell state");

  std::vector<Tensor> inputs{x, weights.weight_ih, weights.weight_hh};
  const auto add = [&](const Tensor& given, const Shape& shape) {
    inputs.push_back(given.defined() ? given : zeros(shape, x.dtype(), x.place()));
  };
  add(weights.bias_ih.value_or(Tensor()), {weight_hh[0]});
  add(weights.bias_hh.value_or(Tensor()), {weight_hh[0]});
  add(start.hidden, {x.size(1), weight_hh[1]});
  if (kind.state_parts == 2) add(start.cell, {x.size(1), weight_hh[1]});
  if (start.lengths.defined()) inputs.push_back(start.lengths);
  const std::vector<Tensor> outputs = dispatch({kind.op, std::move(inputs), std::move(attributes)});
  return {outputs[0], {outputs[1], kind.state_parts == 2 ? outputs[2] : Tensor()}};
}

}  // namespace

Definition detail::define_rnn() {
  Definition definition = define_layer<rnn_cell>("rnn");
  definition.fields.push_back({"relu", Kind::integer});
  return definition;
}

Recurrence rnn(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
               Direction direction, Nonlinearity nonlinearity, Caller at) {
  return recur(rnn_cell, x, weights, start,
               {static_cast<std::int64_t>(direction), static_cast<std::int64_t>(nonlinearity)}, at);
}

Definition detail::define_gru() {
  return define_layer<gru_cell>("gru");
}

Recurrence gru(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
               Direction direction, Caller at) {
  return recur(gru_cell, x, weights, start, {static_cast<std::int64_t>(direction)}, at);
}

Definition detail::define_lstm() {
  return define_layer<lstm_cell>("lstm");
}

Recurrence lstm(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                Direction direction, Caller at) {
  return recur(lstm_cell, x, weights, start, {static_cast<std::int64_t>(direction)}, at);
}

}  // namespace weft
