#include "runtime/autograd/differentiate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/core/access.hpp"
#include "runtime/core/recorder.hpp"
#include "runtime/ops/definition.hpp"

namespace weft::detail {
namespace {

/// For each value, whether a path leads to it from one that is wanted.
std::vector<bool> carriers(const Program& program, std::span<const Id> wanted) {
  std::vector<bool> carries(program.specs.size());
  for (const Id id : wanted) carries[id] = is_floating(program.specs[id].dtype);
  for (const Instruction& instruction : program.instructions) {
    bool live = instruction.op == Op::receive;
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
      live = live || (carries[instruction.inputs[i]] && passes_gradient(instruction.op, i));
    }
    for (const Id id : instruction.outputs) {
      if (live && is_floating(program.specs[id].dtype)) carries[id] = true;
    }
  }
  return carries;
}

class Reversal {
 public:
  Reversal(Recorder& recorder, std::span<const Id> wanted)
      : recorder_(recorder),
        carries_(carriers(recorder.program, wanted)),
        gradients_(recorder.program.specs.size()) {}

  void add(Id value, const Tensor& gradient) {
    const Spec spec = recorder_.program.specs[value];
    const Tensor fitted = gradient.shape() == spec.shape ? gradient : sum_to(gradient, spec.shape);
    if (spec_of(fitted) != spec) {
      throw Error(fmt::format("a gradient of {} does not fit a value of {}",
                              to_string(spec_of(fitted)), to_string(spec)));
    }
    Tensor& sum = gradients_[value];
    sum = sum.defined() ? sum + fitted : fitted;
  }

  void reverse(const Instruction& instruction) {
    const Attributes& attributes = instruction.attributes;
    if (instruction.op == Op::send) {
      const Spec spec = recorder_.program.specs[instruction.inputs[0]];
      add(instruction.inputs[0],
          dispatch({Op::receive, {}, {attributes[0], spec.dtype, spec.shape}})[0]);
      return;
    }
    const auto reached = [&](Id id) { return carries_[id] && gradients_[id].defined(); };
    if (std::ranges::none_of(instruction.outputs, reached)) return;
    if (instruction.op == Op::receive) {
      dispatch({Op::send, {gradients_[instruction.outputs[0]]}, {attributes[0]}});
    } else if (instruction.op == Op::call) {
      reverse_call(instruction);
    } else {
      derive(instruction);
    }
  }

  const Tensor& gradient(Id value) const { return gradients_[value]; }

 private:
  /// One instruction gives both gradients, so that the node goes through its model once.
  void reverse_call(const Instruction& call) {
    const bool of_input = carries_[call.inputs[0]];
    const bool of_weights = carries_[call.inputs[1]];
    const Spec x = of_input ? recorder_.program.specs[call.inputs[0]] : Spec{DType::float32, {0}};
    const auto both =
        dispatch({Op::call_grad,
                  {gradients_[call.outputs[0]], recorder_.symbol(call.outputs[1])},
                  {x.dtype, x.shape, std::int64_t{of_input}, std::int64_t{of_weights},
                   of_weights ? recorder_.program.specs[call.inputs[1]].shape : Shape{0}}});
    for (std::size_t i = 0; i < both.size(); ++i) {
      if (carries_[call.inputs[i]]) add(call.inputs[i], both[i]);
    }
  }

  void derive(const Instruction& instruction) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor> incoming;
    inputs.reserve(instruction.inputs.size());
    for (const Id id : instruction.inputs) inputs.push_back(recorder_.symbol(id));
    for (const Id id : instruction.outputs) {
      outputs.push_back(recorder_.symbol(id));
      incoming.push_back(gradients_[id].defined() ? gradients_[id] : zeros_like(outputs.back()));
    }
    const auto rule = definition(instruction.op).derive;
    if (rule == nullptr) throw Error("an op must be decomposed before it is differentiated");
    const Derivation derivation{{instruction.attributes}, inputs, outputs, incoming};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Id id = instruction.inputs[i];
      if (carries_[id] && passes_gradient(instruction.op, i)) add(id, rule(derivation, i));
    }
  }

  Recorder& recorder_;
  std::vector<bool> carries_;
  std::vector<Tensor> gradients_;
};

}  // namespace

bool passes_gradient(Op op, std::size_t input) {
  if (op == Op::receive || op == Op::call) return input < 2;
  const Definition& rules = definition(op);
  const bool constant = input < 64 && ((rules.constant_inputs >> input) & 1U) != 0;
  return (rules.derive != nullptr || rules.derive_all != nullptr || rules.decompose != nullptr) &&
         !constant;
}

std::vector<std::optional<Id>> differentiate(Program& program, std::span<const Seed> seeds,
                                             std::span<const Id> wanted) {
  const Untracked untracked;
  Recorder recorder(std::move(program));
  auto& instructions = recorder.program.instructions;
  const std::size_t forward_count = instructions.size();
  Reversal reversal(recorder, wanted);
  for (const Seed& seed : seeds) reversal.add(seed.root, recorder.symbol(seed.gradient));
  for (std::size_t i = forward_count; i-- > 0;) {
    const Instruction instruction = instructions[i];  // A copy, since the list grows.
    const Frame frame(instruction.source);
    const std::size_t first = instructions.size();
    reversal.reverse(instruction);
    for (std::size_t k = first; k < instructions.size(); ++k) {
      instructions[k].derived_from = instruction.op;
    }
  }

  std::vector<std::optional<Id>> gradients;
  for (const Id id : wanted) {
    const Tensor& gradient = reversal.gradient(id);
    gradients.push_back(gradient.defined() ? std::optional(recorder.id_of(gradient))
                                           : std::nullopt);
  }
  program = std::move(recorder.program);
  return gradients;
}

Program gradient_program(const Share& share) {
  Program program = share.forward;
  program.inputs.clear();
  const auto value_of = [&](const Share::Binding& binding) {
    if (binding.value >= share.forward.specs.size()) {
      throw Error(fmt::format("the share has no value {}", binding.value));
    }
    return binding.value;
  };
  for (const auto& binding : share.kept) program.inputs.push_back(value_of(binding));
  std::vector<Seed> seeds;
  seeds.reserve(share.seeds.size());
  for (const auto& binding : share.seeds) {
    seeds.push_back({binding.value, program.add_input(share.forward.specs[value_of(binding)])});
  }
  std::vector<Id> wanted;
  wanted.reserve(share.wanted.size());
  for (const auto& binding : share.wanted) wanted.push_back(value_of(binding));

  program.outputs.clear();
  for (const std::optional<Id> gradient : differentiate(program, seeds, wanted)) {
    if (!gradient) throw Error("the share wants a gradient that nothing leads to");
    program.outputs.push_back(*gradient);
  }
  auto& instructions = program.instructions;
  instructions.erase(instructions.begin(),
                     instructions.begin() + std::ssize(share.forward.instructions));

  std::vector<bool> known(program.specs.size());
  for (const Id id : program.inputs) known[id] = true;
  for (Instruction& instruction : instructions) {
    instruction.check_finite = share.check_finite;
    if (!std::ranges::all_of(instruction.inputs, [&](Id id) { return known[id]; })) {
      throw Error(describe_failure(instruction, "it reads a value that was not kept", {}));
    }
    for (const Id id : instruction.outputs) known[id] = true;
  }
  return compact(std::move(program));
}

}  // namespace weft::detail
