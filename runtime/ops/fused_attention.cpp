// The internal ops of attention, whose kernels store no scores.
//
// Their attributes are those of Op::attention. So are their first inputs, except that the query,
// the key and the value have four axes and are not broadcast, and that a mask is float32.

#include <weft/interceptor.hpp>

#include "runtime/ops/attention.hpp"
#include "runtime/ops/internal_ops.hpp"

namespace weft::detail {
namespace {

kernels::AttentionInputs attention_inputs(const Run& r) {
  const AttentionSettings op(r);
  const Shape& query = r.in(0).spec.shape;
  const Shape& value = r.in(2).spec.shape;
  kernels::AttentionInputs inputs{.batch = query[0],
                                  .heads = query[1],
                                  .group = op.group,
                                  .queries = query[2],
                                  .keys = value[2],
                                  .width = query[3],
                                  .value_width = value[3],
                                  .scale = static_cast<float>(op.scale),
                                  .causal = op.causal,
                                  .query = r.in(0).data<float>(),
                                  .key = r.in(1).data<float>(),
                                  .value = r.in(2).data<float>()};
  if (op.masked) inputs.mask = read_as(r.in(3), with_length(query, 3, value[2]));
  if (op.dropout > 0) {
    const Array& key = r.in(op.masked ? 4 : 3);
    inputs.dropout = static_cast<float>(op.dropout);
    inputs.kept_scale = static_cast<float>(op.dropout < 1 ? 1 / (1 - op.dropout) : 0);
    inputs.random_key = key.data<std::int64_t>();
    inputs.stream = static_cast<std::uint64_t>(op.stream);
    inputs.is_window = key.spec.count() > 1;
  }
  return inputs;
}

/// The gradient of the scores, which is that of a learned mask. It is as large as the scores, so
/// plain ops compute it.
Tensor gradient_of_scores(const Derivation& d) {
  const AttentionSettings op(d);
  const auto times_transposed = [&](const Tensor& x, const Tensor& shared) {
    return matmul(x, transpose(with_all_heads(shared, op.group), -2, -1));
  };
  const Tensor products = times_transposed(d.in(0) * op.scale, d.in(1));
  const Tensor scores = products + bias_for(products, &d.in(3), op.causal).value();
  const Tensor probabilities = exp(scores - slice(d.out(1), 3, 0, 1)) * slice(d.out(1), 3, 1, 2);
  Tensor gradients = times_transposed(d.grad(), d.in(2));
  if (op.dropout > 0) gradients = drop(gradients, op.dropout, d.inputs.back(), op.stream);
  return probabilities * (gradients - sum(d.grad() * d.out(), -1, true));
}

Shape with_four_axes(const Shape& shape) {
  return spliced(shape, 0, 0, Integers(4 - shape.rank(), 1));
}

}  // namespace

// Outputs: the result, and the statistics of each query's softmax.
Definition define_fused_attention() {
  return {
      .name = "attention",
      .min_inputs = 3,
      .max_inputs = 5,
      .fields = define_attention().fields,
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const auto& [dtype, query] = s.in(0);
        return {{dtype, with_length(query, 3, s.in(2).shape[3])},
                {dtype, with_length(query, 3, 2)}};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Attention{attention_inputs(r), r.allocate_floats(0),
                                                r.allocate_floats(1)});
          },
      .derive_all =
          [](const Derivation& d) {
            std::vector<Tensor> inputs(d.inputs.begin(), d.inputs.end());
            inputs.insert(inputs.end(), {d.out(0), d.out(1), d.grad()});
            auto gradients = dispatch({internal_op::attention_grad, inputs, d.attributes});
            // Few masks are learned, and the instructions of an unused gradient are dropped.
            if (AttentionSettings(d).masked) gradients.push_back(gradient_of_scores(d));
            return gradients;
          },
      .keeps = Keeps::both,
  };
}

// Inputs: those of attention, its outputs, and its result's gradient. Outputs: the gradients of the
// query, the key and the value.
Definition define_fused_attention_grad() {
  return {
      .name = "attention_grad",
      .min_inputs = 6,
      .max_inputs = 8,
      .fields = define_attention().fields,
      .infer = [](const Signature& s) -> std::vector<Spec> { return {s.in(0), s.in(1), s.in(2)}; },
      .run =
          [](const Run& r) {
            const auto last = r.inputs.last<3>();
            r.backend.launch(kernels::AttentionGrad{attention_inputs(r), last[0]->data<float>(),
                                                    last[1]->data<float>(), last[2]->data<float>(),
                                                    r.allocate_floats(0), r.allocate_floats(1),
                                                    r.allocate_floats(2)});
          },
  };
}

std::vector<Tensor> attend_fused(const Settings& s, std::span<const Tensor> inputs) {
  const AttentionSettings op(s);
  std::size_t rank = 0;
  for (const Tensor& x : inputs.first(3)) {
    if (!can_fuse_attention({x.dtype(), x.shape()})) return {};
    rank = std::max(rank, x.rank());
  }
  const auto stack_of = [&](std::size_t i) {
    const Shape shape = with_four_axes(inputs[i].shape());
    return Shape{shape[0], shape[1] * (i == 0 ? 1 : op.group)};
  };
  const Shape stack = common_shape(stack_of(0), stack_of(1)).value();
  // Values that share their scores would also share their dropout.
  if (common_shape(stack, stack_of(2)) != stack) return {};

  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < 3; ++i) {
    const Shape own = with_four_axes(inputs[i].shape());
    const Shape all{stack[0], std::int64_t{stack[1]} / (i == 0 ? 1 : op.group), own[2], own[3]};
    operands[i] = own == all ? shaped(inputs[i], own) : broadcast_to(inputs[i], all);
  }
  if (op.masked) operands[3] = bias_for(inputs[0], &inputs[3], false).value();
  const Tensor out = dispatch({internal_op::attention, std::move(operands), s.attributes})[0];
  return {shaped(out, part_of(out.shape(), 4 - rank, 4))};
}

}  // namespace weft::detail
