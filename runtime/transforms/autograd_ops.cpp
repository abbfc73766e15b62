// The ops through which users extend autograd. Their public functions are in runtime/autograd.

#include "runtime/ops/autograd_ops.hpp"

#include <utility>

#include "runtime/ir/subprogram.hpp"
#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {
namespace {

/// Checks and returns the attribute that says how many of the op's inputs are forward outputs.
std::size_t require_count(std::int64_t count, std::size_t most) {
  require(count >= 1 && std::cmp_less_equal(count, most),
          "the number of outputs must be from 1 to {}, and is {}", most, count);
  return static_cast<std::size_t>(count);
}

std::vector<Spec> specs_of(std::span<const Spec* const> inputs) {
  std::vector<Spec> specs;
  specs.reserve(inputs.size());
  for (const Spec* spec : inputs) specs.push_back(*spec);
  return specs;
}

void pass_on(const Run& r) {
  for (std::size_t i = 0; i < r.outputs.size(); ++i) r.outputs[i].memory = r.in(i).memory;
}

std::vector<Spec> infer_grad(const Signature& s) {
  const std::size_t roots = require_count(s.integer(0), (s.inputs.size() - 1) / 2);
  require_flag(s.integer(1));
  for (const Spec* input : s.inputs) require_floating(*input);
  for (std::size_t i = 0; i < roots; ++i) {
    require(s.in(i) == s.in(roots + i), "the gradient {} does not fit the output {}",
            s.in(roots + i), s.in(i));
  }
  return specs_of(s.inputs.subspan(2 * roots));
}

std::vector<Tensor> expand_grad(const Settings& s, std::span<const Tensor> inputs) {
  Recorder* recorder = context().recorder;
  require(recorder != nullptr, "grad: this op belongs in a plan; call weft::grad");
  // Limits growth: each `grad` may add several times as many instructions as precede it.
  constexpr std::size_t most = std::size_t{1} << 18U;
  require(recorder->program.instructions.size() <= most,
          "grad: in a plan it may follow at most {} instructions, with those of earlier ones",
          most);
  const auto roots = static_cast<std::size_t>(s.integer(0));
  std::vector<Seed> seeds;
  seeds.reserve(roots);
  for (std::size_t i = 0; i < roots; ++i) {
    seeds.push_back({recorder->id_of(inputs[i]), recorder->id_of(inputs[roots + i])});
  }
  std::vector<Id> wanted;
  for (const Tensor& input : inputs.subspan(2 * roots)) wanted.push_back(recorder->id_of(input));

  std::vector<Tensor> results;
  for (const auto gradient : differentiate(recorder->program, seeds, wanted, s.integer(1) != 0)) {
    const Tensor& input = inputs[2 * roots + results.size()];
    results.push_back(gradient ? reshape(recorder->symbol(*gradient), input.shape())
                               : zeros_like(input));
  }
  return results;
}

std::vector<Spec> infer_custom(const Signature& s) {
  const std::size_t count = require_count(s.integer(0), s.inputs.size());
  require(s.integer(1) >= 0 && s.integer(1) <= 2, "the order must be 0, 1 or 2, and is {}",
          s.integer(1));
  require(std::get<Subprogram>(s.attributes[2]) != nullptr, "it has no derivative");
  const Program& derivative = s.program(2);
  require(depth_of(derivative) <= max_subprogram_depth, "its derivatives are nested too deeply");
  const auto takes = [&](std::size_t i) -> const Spec& {
    return s.in(i < s.inputs.size() ? i : i - s.inputs.size());
  };
  require(derivative.inputs.size() == s.inputs.size() + count &&
              derivative.outputs.size() <= s.inputs.size() - count,
          "its derivative does not fit its {} inputs and {} outputs", s.inputs.size(), count);
  for (std::size_t i = 0; i < derivative.inputs.size(); ++i) {
    const Spec& spec = derivative.specs[derivative.inputs[i]];
    require(spec == takes(i), "its derivative takes {} in place of {}", spec, takes(i));
  }
  for (std::size_t i = 0; i < derivative.outputs.size(); ++i) {
    const Spec& spec = derivative.specs[derivative.outputs[i]];
    require(spec == s.in(count + i), "the gradient {} does not fit the input {}", spec,
            s.in(count + i));
  }
  // `grad` and the recurrent ops can expand into very many instructions, which a plan's size limits
  // would not count inside a derivative.
  for (const Instruction& instruction : derivative.instructions) {
    const Op op = instruction.op;
    require(
        !crosses_places(op) && op != Op::grad && op != Op::rnn && op != Op::gru && op != Op::lstm,
        "a derivative cannot use {}", op);
  }
  return specs_of(s.inputs.first(count));
}

std::vector<Tensor> derive_custom(const Derivation& d) {
  const CustomSettings s{{d.attributes}};
  require(s.order() != CustomSettings::Order::none,
          "custom_function has no derivative of so high an order");
  std::vector<Tensor> inputs(d.outputs.begin(), d.outputs.end());
  inputs.insert(inputs.end(), d.inputs.begin() + std::ssize(d.outputs), d.inputs.end());
  inputs.insert(inputs.end(), d.gradients.begin(), d.gradients.end());
  std::vector<Tensor> gradients(d.inputs.size());
  const Program& derivative = s.derivative();
  const std::vector<Tensor> results = replay(derivative, std::move(inputs), {}, d.grad().place());
  for (std::size_t i = 0; i < results.size(); ++i) {
    // Callers find the forward values to save by looking at which ones the derivative's
    // instructions read. So a forward value that is returned as it is goes through a no-op reshape.
    const bool is_forward_value = derivative.outputs[i] < d.inputs.size();
    gradients[d.outputs.size() + i] =
        is_forward_value ? reshape(results[i], results[i].shape()) : results[i];
  }
  return gradients;
}

}  // namespace

// Inputs: the outputs to differentiate, a starting gradient for each, and the values to
// differentiate with respect to. The op stays unexpanded in a plan. When the plan runs and every
// length is fixed, it expands into the derivatives of the instructions before it.
Definition define_grad() {
  return {
      .name = "grad",
      .min_inputs = 3,
      .max_inputs = Definition::any_number,
      .fields = {{"outputs", Kind::integer}, {"create_graph", Kind::integer}},
      .infer = infer_grad,
      .decompose = expand_grad,
  };
}

// See CustomSettings.
Definition define_custom_function() {
  return {
      .name = "custom_function",
      .max_inputs = Definition::any_number,
      .fields = {{"outputs", Kind::integer},
                 {"order", Kind::integer},
                 {"derivative", Kind::program}},
      .infer = infer_custom,
      .run = pass_on,
      .derive_all = derive_custom,
      .keeps = Keeps::both,
  };
}

// An identity op that marks a result of a checkpointed block in a plan. The block starts at the
// instruction that produced the second input. Without a second input, the op only stops the
// compiler from merging its consumers with identical instructions. See differentiate().
Definition define_checkpoint() {
  return {
      .name = "checkpoint",
      .max_inputs = 2,
      .infer = [](const Signature& s) { return std::vector{s.in(0)}; },
      .run = pass_on,
      .derive = [](const Derivation& d, std::size_t) { return d.grad(); },
      .constant_inputs = 0b10,
  };
}

void require_second_derivative(Op op, const Attributes& attributes, const Source& source,
                               Caller at) {
  if (op != Op::custom_function) return;
  const CustomSettings::Order order = CustomSettings{{attributes}}.order();
  if (order == CustomSettings::Order::any) return;
  fail(fmt::format("grad: custom_function at {} has no second derivative, since {}",
                   to_string(source),
                   order == CustomSettings::Order::first
                       ? "its backward reads a floating tensor that it has captured; make that "
                         "tensor an input, or compute it in backward"
                       : "it lies too deep in the derivatives of others"),
       at);
}

}  // namespace weft::detail
