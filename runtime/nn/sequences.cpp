// Layers for sequences: recurrent ones, and attention.

#include <fmt/core.h>

#include <limits>
#include <weft/nn.hpp>

#include "runtime/nn/init.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft::nn {

using detail::Check;
using detail::check_probability;
using detail::check_size;
using detail::uniform_init;

namespace {

/// The slice of a recurrent state for one layer and direction. Undefined if `state` is undefined.
Tensor part(const Tensor& state, std::size_t index) {
  return state.defined() ? select(state, 0, static_cast<std::int64_t>(index)) : state;
}

/// Merges attn_mask and key_padding_mask into one mask, to be added to scores of the shape [batch,
/// heads, queries, keys].
std::optional<Tensor> joined(const Check& check, const AttentionMasks& masks, const Shape& scores,
                             DType dtype) {
  const auto additive = [&](const Tensor& mask) {
    if (mask.dtype() != DType::boolean) return mask;
    return where(mask, -std::numeric_limits<double>::infinity(), zeros({}, dtype, mask.place()));
  };
  std::optional<Tensor> total;
  if (const auto& mask = masks.attn_mask) {
    const Shape shared{scores[2], scores[3]};
    const Shape by_head{scores[0] * scores[1], scores[2], scores[3]};
    check(mask->shape() == shared || mask->shape() == by_head,
          "attn_mask must be {} or {}, and is {}", shared, by_head, mask->shape());
    total = mask->rank() == 2 ? additive(*mask) : reshape(additive(*mask), scores);
  }
  if (const auto& mask = masks.key_padding_mask) {
    const Shape by_row{scores[0], scores[3]};
    check(mask->shape() == by_row, "key_padding_mask must be {}, and is {}", by_row, mask->shape());
    const Tensor padding = reshape(additive(*mask), {scores[0], 1, 1, scores[3]});
    total = total ? *total + padding : padding;
  }
  return total;
}

}  // namespace

Recurrent::Recurrent(std::int64_t gates, std::int64_t in, std::int64_t hidden,
                     const RecurrentOptions& options, Caller at)
    : Layer(at), options_(options) {
  constexpr std::string_view name = "a recurrent layer";
  check_size(name, "in", in);
  check_size(name, "hidden", hidden);
  check_size(name, "num_layers", options.num_layers);
  check_probability(name, "dropout", options.dropout);
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const Dim rows = Dim(hidden) * gates;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      const auto make = [&](std::string_view kind, const Shape& shape) {
        return add_parameter(fmt::format("{}_l{}{}", kind, layer, direction == 0 ? "" : "_reverse"),
                             uniform_init(shape, hidden));
      };
      RecurrentWeights& weights = weights_.emplace_back();
      weights.weight_ih = make("weight_ih", {rows, layer == 0 ? in : hidden * directions});
      weights.weight_hh = make("weight_hh", {rows, hidden});
      if (!options.bias) continue;
      weights.bias_ih = make("bias_ih", {rows});
      weights.bias_hh = make("bias_hh", {rows});
    }
  }
}

Recurrence Recurrent::run(const Tensor& x, const RecurrentState& start, Caller at) {
  const Scope scope(*this, at);
  const Check check{"a recurrent layer", at};
  check(x.rank() == 3, "the input must be [{}, in], and is {}",
        options_.batch_first ? "batch, time" : "time, batch", x.shape());
  Tensor sequence = options_.batch_first ? transpose(x, 0, 1) : x;
  const Shape state{weights_.size(), sequence.size(1), weights_[0].weight_hh.size(1)};
  for (const Tensor& given : {start.hidden, start.cell}) {
    if (!given.defined()) continue;
    check(given.shape() == state, "the state must be {}, and is {}", state, given.shape());
  }

  std::vector<Tensor> hidden;
  std::vector<Tensor> cells;
  const auto next_pass = [&](Direction direction) {
    const std::size_t i = hidden.size();
    const Recurrence result =
        pass(sequence, weights_[i], {part(start.hidden, i), part(start.cell, i), start.lengths},
             direction);
    hidden.push_back(result.state.hidden);
    if (result.state.cell.defined()) cells.push_back(result.state.cell);
    return result.output;
  };
  while (hidden.size() < weights_.size()) {
    if (!hidden.empty()) sequence = dropout(sequence, options_.dropout, is_training());
    const Tensor forth = next_pass(Direction::forward);
    sequence = options_.bidirectional ? cat({forth, next_pass(Direction::reverse)}, 2) : forth;
  }
  return {options_.batch_first ? transpose(sequence, 0, 1) : sequence,
          {stack(hidden), cells.empty() ? Tensor() : stack(cells)}};
}

Tensor Recurrent::forward(const Tensor& x) {
  return run(x).output;
}

RNN::RNN(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options,
         Nonlinearity nonlinearity, Caller at)
    : Recurrent(1, in, hidden, options, at), nonlinearity_(nonlinearity) {}

Recurrence RNN::pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                     Direction direction) const {
  return rnn(x, weights, start, direction, nonlinearity_);
}

GRU::GRU(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options, Caller at)
    : Recurrent(3, in, hidden, options, at) {}

Recurrence GRU::pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                     Direction direction) const {
  return gru(x, weights, start, direction);
}

LSTM::LSTM(std::int64_t in, std::int64_t hidden, const RecurrentOptions& options, Caller at)
    : Recurrent(4, in, hidden, options, at) {}

Recurrence LSTM::pass(const Tensor& x, const RecurrentWeights& weights, const RecurrentState& start,
                      Direction direction) const {
  return lstm(x, weights, start, direction);
}

MultiheadAttention::MultiheadAttention(std::int64_t width, std::int64_t heads,
                                       const MultiheadOptions& options, Caller at)
    : Layer(at),
      out_proj(add<Linear>("out_proj", width, width, options.bias)),
      heads_(heads),
      options_(options) {
  detail::check_parts("MultiheadAttention", width, heads, "heads");
  check_probability("MultiheadAttention", "dropout", options.dropout);
  const detail::Untracked untracked;
  // Xavier's bound, sqrt(6 / (fan_in + fan_out)).
  in_proj_weight =
      add_parameter("in_proj_weight", uniform_init({3 * width, width}, 4 * width, std::sqrt(6)));
  if (!out_proj.bias) return;
  in_proj_bias = add_parameter("in_proj_bias", zeros({3 * width}));
  out_proj.bias->assign(0);
}

Tensor MultiheadAttention::run(const Tensor& query, const Tensor& key, const Tensor& value,
                               const AttentionMasks& masks, Caller at) {
  const Scope scope(*this, at);
  const Check check{"MultiheadAttention", at};
  const std::int64_t width = in_proj_weight.size(1);
  const bool batch_first = options_.batch_first;
  const std::int64_t rows = batch_first ? 0 : 1;
  std::vector<Tensor> parts{query, key, value};
  for (const Tensor& x : parts) {
    check(x.rank() == 3 && x.size(2) == Dim(width) && x.size(rows) == query.size(rows),
          "needs [{}, {}] three times, and got {}, {} and {}",
          batch_first ? "batch, time" : "time, batch", width, query.shape(), key.shape(),
          value.shape());
  }

  const std::vector<Tensor> weights = split(in_proj_weight, width);
  const std::vector<Tensor> biases =
      in_proj_bias ? split(*in_proj_bias, width) : std::vector<Tensor>();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Tensor x =
        linear(parts[i], weights[i], biases.empty() ? std::nullopt : std::optional(biases[i]));
    const Tensor heads = reshape(x, {x.size(0), x.size(1), heads_, width / heads_});
    parts[i] = permute(heads, {rows, 2, 1 - rows, 3});
  }
  const Shape scores{query.size(rows), heads_, query.size(1 - rows), key.size(1 - rows)};
  const Tensor attended =
      scaled_dot_product_attention(parts[0], parts[1], parts[2],
                                   {.mask = joined(check, masks, scores, query.dtype()),
                                    .dropout = is_training() ? options_.dropout : 0,
                                    .causal = options_.causal});
  const Tensor merged = permute(attended, batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3});
  return out_proj(reshape(merged, query.shape()));
}

Tensor MultiheadAttention::forward(const Tensor& x) {
  return run(x, x, x);
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                                                 const TransformerOptions& options, Caller at)
    : Layer(at),
      self_attn(add<MultiheadAttention>(
          "self_attn", width, heads,
          MultiheadOptions{options.dropout, true, options.batch_first, options.causal})),
      linear1(add<Linear>("linear1", width, options.dim_feedforward)),
      linear2(add<Linear>("linear2", options.dim_feedforward, width)),
      norm1(add<LayerNorm>("norm1", Shape{width}, NormOptions{options.layer_norm_eps})),
      norm2(add<LayerNorm>("norm2", Shape{width}, NormOptions{options.layer_norm_eps})),
      options_(options) {}

Tensor TransformerEncoderLayer::run(const Tensor& x, const AttentionMasks& masks, Caller at) {
  const Scope scope(*this, at);
  const auto with_dropout = [&](const Tensor& y) {
    return dropout(y, options_.dropout, is_training());
  };
  const auto attend = [&](const Tensor& y) { return with_dropout(self_attn.run(y, y, y, masks)); };
  const auto feed_forward = [&](const Tensor& y) {
    const bool smooth = options_.activation == TransformerOptions::Activation::gelu;
    const Tensor wide = linear1(y);
    return with_dropout(linear2(with_dropout(smooth ? gelu(wide) : relu(wide))));
  };
  if (options_.norm_first) {
    const Tensor y = x + attend(norm1(x));
    return y + feed_forward(norm2(y));
  }
  const Tensor y = norm1(x + attend(x));
  return norm2(y + feed_forward(y));
}

Tensor TransformerEncoderLayer::forward(const Tensor& x) {
  return run(x);
}

}  // namespace weft::nn
