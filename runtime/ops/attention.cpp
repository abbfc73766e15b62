// Attention. It stays a single op in a plan, and is decomposed into simpler ops where it runs. A
// training step uses fused_attention.cpp instead.
//
// Inputs: the query, the key and the value; then the mask, if there is one; then the random key, if
// there is dropout.

#include "runtime/ops/attention.hpp"

#include <cmath>
#include <weft/functional.hpp>

#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

/// The shape of the key or the value, once it has a head for each of the query's.
Shape shape_with_all_heads(const Shape& shape, std::int64_t group) {
  if (group == 1) return shape;
  require(group > 1 && shape.rank() >= 3, "{} has no heads to share in groups of {}", shape, group);
  return with_length(shape, shape.rank() - 3, shape[shape.rank() - 3] * group);
}

/// The spec of a product of matrices [..., rows, columns], whose leading axes are those of `a` and
/// `b`, broadcast together.
Spec product_spec(const Spec& a, const Shape& b, const Dim& columns) {
  const std::size_t rank = a.shape.rank();
  const auto stack = common_shape(part_of(a.shape, 0, rank - 2), part_of(b, 0, b.rank() - 2));
  require(stack.has_value(), "{} and {} disagree on the leading axes", a.shape, b);
  const auto matrices = [&](const Dim& height, const Dim& width) {
    Spec spec{a.dtype, spliced({height, width}, 0, 0, stack.value_or(Shape()))};
    spec.check();
    return spec;
  };
  matrices(a.shape[rank - 2], a.shape[rank - 1]);  // Each operand may be broadcast first.
  matrices(a.shape[rank - 1], columns);
  return matrices(a.shape[rank - 2], columns);
}

std::vector<Spec> infer_attention(const Signature& s) {
  const AttentionSettings op(s);
  require(op.dropout >= 0 && op.dropout <= 1, "dropout must be between 0 and 1, and is {}",
          op.dropout);
  require(s.inputs.size() == 3U + (op.masked ? 1 : 0) + (op.dropout > 0 ? 1 : 0),
          "its inputs do not fit its mask and dropout");
  require_floating(s.in(0));
  require_same_type(s.in(0), s.in(1));
  require_same_type(s.in(0), s.in(2));
  const Shape& query = s.in(0).shape;
  const Shape key = shape_with_all_heads(s.in(1).shape, op.group);
  const Shape value = shape_with_all_heads(s.in(2).shape, op.group);
  const auto from_end = [](const Shape& shape, std::size_t i) { return shape[shape.rank() - i]; };
  require(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2 &&
              from_end(query, 1) == from_end(key, 1) && from_end(key, 2) == from_end(value, 2),
          "the query {}, the key {} and the value {} do not fit each other", query, s.in(1).shape,
          s.in(2).shape);
  const Spec scores = product_spec(s.in(0), key, from_end(key, 2));
  if (op.masked) {
    const Spec& mask = s.in(3);
    require((mask.dtype == DType::boolean || mask.dtype == scores.dtype) &&
                common_shape(mask.shape, scores.shape) == scores.shape,
            "the mask {} does not fit the scores {}", mask, scores);
  }
  if (op.dropout > 0) require_random_key(*s.inputs.back());
  return {product_spec(scores, value, from_end(value, 1))};
}

// It takes free lengths too. Fingerprints are made of these instructions, so they may not change.
std::vector<Tensor> attend_by_parts(const Settings& s, std::span<const Tensor> inputs) {
  const AttentionSettings op(s);
  const Tensor key = with_all_heads(inputs[1], op.group);
  const Tensor value = with_all_heads(inputs[2], op.group);
  const Tensor scaled = inputs[0] * op.scale;
  const Tensor scores = matmul(scaled, transpose(key, -2, -1));
  const auto attend = [&](const Tensor& logits) {
    const Tensor weights = softmax(logits, -1);
    return matmul(op.dropout == 0 ? weights : drop(weights, op.dropout, inputs.back(), op.stream),
                  value);
  };

  const std::optional<Tensor> bias = bias_for(scores, op.masked ? &inputs[3] : nullptr, op.causal);
  if (!bias) return {attend(scores)};
  if (!op.masked) return {attend(scores + *bias)};
  // The softmax of a fully masked row would be NaN, and so would every gradient.
  const Tensor attends = gt(sum(ne(*bias, masked_score), -1, true), 0);
  return {where(attends, attend(scores + where(attends, *bias, 0)), 0)};
}

}  // namespace

Tensor detail::with_all_heads(const Tensor& x, std::int64_t group) {
  if (group == 1) return x;
  const Shape shape = x.shape();
  const Dim heads = part_of(shape, 0, shape.rank() - 2).numel();
  const Dim size = x.size(-2) * x.size(-1);
  return reshape(broadcast_to(reshape(x, {heads, 1, size}), {heads, group, size}),
                 shape_with_all_heads(shape, group));
}

std::optional<Tensor> detail::bias_for(const Tensor& scores, const Tensor* mask, bool causal) {
  if (mask == nullptr && !causal) return {};
  const Place place = scores.place();
  const bool additive = mask != nullptr && mask->dtype() != DType::boolean;
  Tensor bias = additive ? *mask : zeros({}, scores.dtype(), place);
  if (mask != nullptr && !additive) bias = where(*mask, bias, masked_score);
  if (!causal) return bias;
  const Tensor queries = unsqueeze(arange(scores.size(-2), place), 1);
  return where(le(arange(scores.size(-1), place), queries), bias, masked_score);
}

Definition detail::define_attention() {
  return {
      .name = "attention",
      .min_inputs = 3,
      .max_inputs = 5,
      .fields = {{"scale", Kind::real},
                 {"causal", Kind::integer},
                 {"masked", Kind::integer},
                 {"group", Kind::integer},
                 {"dropout", Kind::real},
                 {"stream", Kind::integer}},
      .infer = infer_attention,
      .decompose = attend_by_parts,
      .decompose_for_training = attend_fused,
  };
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"scaled_dot_product_attention", at};
  const std::size_t least = options.enable_gqa ? 3 : 2;
  check(query.rank() >= least && key.rank() >= least && value.rank() >= least,
        "the query {}, the key {} and the value {} do not fit each other", query.shape(),
        key.shape(), value.shape());
  std::int64_t group = 1;
  if (options.enable_gqa) {
    const std::int64_t heads = key.size(-3);
    check(heads > 0 && value.size(-3) == heads && query.size(-3) % heads == 0,
          "the heads of the query {} cannot share those of the key {} and the value {}",
          query.shape(), key.shape(), value.shape());
    group = query.size(-3) / heads;
  }
  const double scale = options.scale
                           ? *options.scale
                           : 1 / std::sqrt(static_cast<double>(std::int64_t{query.size(-1)}));

  std::vector<Tensor> inputs{query, key, value};
  if (options.mask) inputs.push_back(*options.mask);
  std::int64_t stream = 0;
  if (options.dropout > 0) std::tie(inputs.emplace_back(), stream) = next_random(query.place(), at);
  return apply(Op::attention, std::move(inputs),
               {scale, std::int64_t{options.causal ? 1 : 0}, std::int64_t{options.mask ? 1 : 0},
                group, options.dropout, stream});
}

}  // namespace weft
