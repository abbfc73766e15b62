#include "runtime/transforms/vectorize.hpp"

#include <algorithm>
#include <weft/functional.hpp>
#include <weft/interceptor.hpp>

#include "runtime/ops/autograd_ops.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft::detail {
namespace {

using Tensors = std::vector<Tensor>;

/// `shape` with a new first axis of length `count`.
Shape with_first_axis(Dim count, const Shape& shape) {
  return spliced(shape, 0, 0, {count});
}

/// Flattens the first two axes into one.
Tensor merged(const Tensor& x) {
  return reshape(x, spliced(x.shape(), 0, 2, {x.size(0) * x.size(1)}));
}

/// Applies the batching rule for one instruction that has at least one per-example input.
class Batcher {
 public:
  Batcher(const Program& program, const Instruction& instruction, std::vector<PerExample> inputs,
          std::int64_t count)
      : program_(program),
        instruction_(instruction),
        attributes_(instruction.attributes),
        in_(std::move(inputs)),
        count_(count) {}

  /// Replaces each out-of-range index with 0, and sets that example's element of `sound` to false.
  void guard_indices(Tensor& sound) {
    const Op op = instruction_.op;
    if (op != Op::gather && op != Op::pick_label && op != Op::scatter_add && op != Op::scatter)
      return;
    if (!in_[1].varies) return;
    const Shape& table = op == Op::scatter_add ? out() : shape(0);
    const Dim length = table[op == Op::pick_label ? 1 : integer(0)];
    const Tensor outside = maximum(lt(in_[1].tensor, 0), ge(in_[1].tensor, length));
    sound = sound * eq(sum(reshape(outside, {count_, shape(1).numel()}), 1), 0);
    in_[1].tensor = where(outside, 0, in_[1].tensor);
  }

  Tensors run() {
    if (definition(instruction_.op).is_elementwise) return call(aligned());
    switch (instruction_.op) {
      case Op::reshape: return {restored(in_[0].tensor)};
      case Op::broadcast: return {broadcast_to(aligned()[0], with_first_axis(count_, out()))};
      case Op::permute: return permuted();
      case Op::slice:
      case Op::unslice:
      case Op::cat:
      case Op::split:
      case Op::argsort:
      case Op::log_softmax: return along_axes(1);
      case Op::sum:
      case Op::max:
      case Op::argmax: return along_axes(2);
      case Op::gather: return gathered();
      case Op::scatter_add: return indexed(shape(0));
      case Op::scatter: return scattered();
      case Op::pick_label:
      case Op::max_pool2d:
      case Op::max_pool2d_grad: return row_by_row(in_.size());
      case Op::linear: return shared_from(1) ? call(as_given()) : loop();
      case Op::matmul: return product();
      case Op::conv2d: return shared_from(1) ? row_by_row(1) : loop();
      case Op::conv2d_input_grad: return shared_from(1) ? input_gradient() : loop();
      case Op::conv2d_weight_grad: return weight_gradient();
      default: return loop();  // Right for any op, but slow.
    }
  }

 private:
  // The shapes for one example.
  const Shape& shape(std::size_t i) const { return program_.specs[instruction_.inputs[i]].shape; }
  const Shape& out() const { return program_.specs[instruction_.outputs[0]].shape; }

  std::int64_t& integer(std::size_t i) { return std::get<std::int64_t>(attributes_[i]); }
  Tensors call(Tensors inputs) const {
    return dispatch({instruction_.op, std::move(inputs), attributes_});
  }
  Tensor restored(const Tensor& result) const {
    return shaped(result, with_first_axis(count_, out()));
  }

  bool shared_from(std::ptrdiff_t first) const {
    return std::none_of(in_.begin() + first, in_.end(), std::mem_fn(&PerExample::varies));
  }

  Tensors as_given() const {
    Tensors inputs;
    for (const PerExample& input : in_) inputs.push_back(input.tensor);
    return inputs;
  }

  Tensors all_spread() const {
    Tensors inputs;
    for (const PerExample& input : in_) inputs.push_back(input.spread(count_));
    return inputs;
  }

  /// Broadcasting counts axes from the end, so each per-example input is padded to the result's
  /// rank.
  Tensors aligned() const {
    Tensors inputs = as_given();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!in_[i].varies) continue;
      Shape full = shape(i);
      while (full.rank() < out().rank()) full = with_first_axis(1, full);
      inputs[i] = shaped(inputs[i], with_first_axis(count_, full));
    }
    return inputs;
  }

  /// For an op whose first attributes are axes.
  Tensors along_axes(std::size_t attributes) {
    for (std::size_t i = 0; i < attributes; ++i) ++integer(i);
    return call(all_spread());
  }

  Tensors permuted() {
    auto& axes = std::get<Integers>(attributes_[0]);
    for (std::int64_t& axis : axes) ++axis;
    axes.insert(axes.begin(), 0);
    return call(as_given());
  }

  /// For an op that treats rows independently: merges the examples' rows into one batch, in each of
  /// the first `with_rows` inputs.
  Tensors row_by_row(std::size_t with_rows) const {
    Tensors inputs = as_given();
    for (std::size_t i = 0; i < with_rows; ++i) inputs[i] = merged(in_[i].spread(count_));
    return {restored(call(std::move(inputs))[0])};
  }

  Tensors gathered() {
    if (in_[0].varies || shape(1).rank() != 1 || integer(0) != 0) return indexed(out());
    return {restored(call({in_[0].tensor, merged(in_[1].tensor)})[0])};  // An embedding.
  }

  Tensors scattered() {
    for (const std::size_t i : {0, 2}) in_[i] = {in_[i].spread(count_), true};
    return indexed(shape(2));
  }

  /// For gather and the scatters. `dense` is the shape of the side that has an element per index.
  Tensors indexed(const Shape& dense) {
    if (shape(1).rank() == 1 && !in_[1].varies) {
      ++integer(0);
      return call(as_given());
    }
    if (shape(1).rank() == 1) {
      Shape line = with_first_axis(count_, Shape(Integers(dense.rank(), 1)));
      line[integer(0) + 1] = shape(1)[0];
      in_[1].tensor = broadcast_to(reshape(in_[1].tensor, line), with_first_axis(count_, dense));
    }
    return along_axes(1);
  }

  Tensors product() {
    const bool tall = shape(0).rank() == 2 && integer(0) == 0 && shared_from(1);
    return tall ? row_by_row(1) : call(all_spread());
  }

  Tensors input_gradient() {
    attributes_[4] = with_length(out(), 0, out()[0] * count_);
    return row_by_row(1);
  }

  /// Uses a grouped convolution in which each example has its own groups, so that examples do not
  /// mix.
  Tensors weight_gradient() {
    Tensors inputs = all_spread();
    for (Tensor& x : inputs) {
      const Shape s = x.shape();
      x = reshape(s[1] == one ? x : transpose(x, 0, 1), {s[1], s[0] * s[2], s[3], s[4]});
    }
    integer(3) *= count_;
    attributes_[4] = with_length(out(), 0, out()[0] * count_);
    return {restored(call(std::move(inputs))[0])};
  }

  Tensors loop() const {
    std::vector<Tensors> results(instruction_.outputs.size());
    for (std::int64_t example = 0; example < count_; ++example) {
      Tensors inputs;
      for (const PerExample& input : in_) {
        inputs.push_back(input.varies ? select(input.tensor, 0, example) : input.tensor);
      }
      const Tensors own = call(std::move(inputs));
      for (std::size_t i = 0; i < own.size(); ++i) results[i].push_back(own[i]);
    }
    Tensors outputs;
    for (const Tensors& parts : results) outputs.push_back(stack(parts));
    return outputs;
  }

  const Program& program_;
  const Instruction& instruction_;
  Attributes attributes_;
  std::vector<PerExample> in_;
  std::int64_t count_;
};

}  // namespace

Tensor PerExample::spread(std::int64_t count) const {
  return varies ? tensor : broadcast_to(tensor, with_first_axis(count, tensor.shape()));
}

Vectorized vectorize(const Program& program, const std::vector<PerExample>& inputs,
                     std::int64_t count) {
  for (const Spec& spec : program.specs) {
    require(spec.shape.rank() < Shape::max_rank,
            "differential privacy needs an axis for the examples, and {} has none to spare", spec);
  }
  Vectorized result{{}, ones({count}, DType::boolean)};
  std::vector<PerExample> values(program.specs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[program.inputs[i]] = inputs[i];
  for (const Instruction& instruction : program.instructions) {
    if (passes_values_on(instruction.op)) {
      for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
        values[instruction.outputs[i]] = values[instruction.inputs[i]];
      }
      continue;
    }
    const Frame frame(instruction.source);
    std::vector<PerExample> operands;
    Tensors outputs;
    operands.reserve(instruction.inputs.size());
    for (const Id id : instruction.inputs) operands.push_back(values[id]);
    const bool varies = std::ranges::any_of(operands, &PerExample::varies);
    if (varies) {
      Batcher batcher(program, instruction, std::move(operands), count);
      batcher.guard_indices(result.sound);
      outputs = batcher.run();
    } else {
      Call call{instruction.op, {}, instruction.attributes};
      for (const PerExample& operand : operands) call.inputs.push_back(operand.tensor);
      outputs = dispatch(call);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      values[instruction.outputs[i]] = {outputs[i], varies};
    }
  }
  for (const Id id : program.outputs) result.outputs.push_back(values[id]);
  return result;
}

}  // namespace weft::detail
