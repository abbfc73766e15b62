// Attention, composed of other ops.

#include <cmath>
#include <limits>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

constexpr double masked_score = -std::numeric_limits<double>::infinity();

/// The bias to add to the scores for `options.mask` and `options.causal`, if either is set.
std::optional<Tensor> bias_for(const Check& check, const Tensor& scores,
                               const AttentionOptions& options) {
  if (!options.mask && !options.causal) return {};
  const Place place = scores.place();
  const bool additive = options.mask && options.mask->dtype() != DType::boolean;
  Tensor bias = additive ? *options.mask : zeros({}, scores.dtype(), place);
  if (options.mask) {
    const Shape shape = options.mask->shape();
    check(bias.dtype() == scores.dtype() && common_shape(shape, scores.shape()) == scores.shape(),
          "the mask {} does not fit the scores {}", spec_of(*options.mask), spec_of(scores));
    if (!additive) bias = where(*options.mask, bias, masked_score);
  }
  if (!options.causal) return bias;
  const Tensor queries = unsqueeze(arange(scores.size(-2), place), 1);
  return where(le(arange(scores.size(-1), place), queries), bias, masked_score);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"scaled_dot_product_attention", at};
  check(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2 &&
            query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
        "the query {}, the key {} and the value {} do not fit each other", query.shape(),
        key.shape(), value.shape());
  check.floating(query.dtype());
  const auto width = static_cast<double>(std::int64_t{query.size(-1)});
  const Tensor scaled = query * options.scale.value_or(1 / std::sqrt(width));
  const Tensor scores = matmul(scaled, transpose(key, -2, -1));
  const auto attend = [&](const Tensor& logits) {
    const Tensor weights = softmax(logits, -1);
    return matmul(options.dropout == 0 ? weights : dropout(weights, options.dropout), value);
  };

  const std::optional<Tensor> bias = bias_for(check, scores, options);
  if (!bias) return attend(scores);
  if (!options.mask) return attend(scores + *bias);
  // The softmax of a fully masked row would be NaN, and so would every gradient.
  const Tensor attends = gt(sum(ne(*bias, masked_score), -1, true), 0);
  return where(attends, attend(scores + where(attends, *bias, 0)), 0);
}

}  // namespace weft
