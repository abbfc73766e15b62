#include "runtime/transforms/differentiate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/ops/autograd_ops.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

/// The sum of a gradient over the axes along which its value was broadcast.
Tensor fitted(const Tensor& gradient, const Spec& spec) {
  Tensor sum = gradient.shape() == spec.shape ? gradient : sum_to(gradient, spec.shape);
  if (spec_of(sum) == spec) return sum;
  throw Error(fmt::format("a gradient of {} does not fit a value of {}", to_string(spec_of(sum)),
                          to_string(spec)));
}

/// Makes the derivatives of checkpointed blocks read recomputed values. Nested or overlapping
/// blocks are merged into one.
class CheckpointedRanges {
 public:
  explicit CheckpointedRanges(Program& program) : program_(program) {
    for (std::size_t i = 0; i < program.instructions.size(); ++i) {
      const Instruction& end = program.instructions[i];
      if (end.op != Op::checkpoint || end.inputs.size() < 2) continue;
      if (writers_.empty()) writers_ = writers_of(program);
      Range range{writers_[end.inputs[1]].value_or(i), i};
      while (!ranges_.empty() && ranges_.back().last >= range.first) {
        range.first = std::min(range.first, ranges_.back().first);
        ranges_.pop_back();
      }
      ranges_.push_back(range);
    }
  }

  /// The instructions from `first` on are the derivative of the instruction at `position`. If that
  /// instruction is in a block, rewrites them to read recomputed copies of the block's values.
  /// `position` must decrease from call to call.
  void redirect(std::size_t position, std::size_t first) {
    while (!ranges_.empty() && position < ranges_.back().first) {
      ranges_.pop_back();
      copy_of_.reset();
    }
    if (ranges_.empty() || position > ranges_.back().last) return;
    if (!copy_of_) {
      copy_of_.emplace(program_, writers_, program_, [this](Id id) { return from_outside(id); });
    }
    auto& instructions = program_.instructions;
    const auto begin = instructions.begin() + static_cast<std::ptrdiff_t>(first);
    std::vector<Instruction> derivative(std::make_move_iterator(begin),
                                        std::make_move_iterator(instructions.end()));
    instructions.resize(first);
    for (Instruction& instruction : derivative) {
      for (Id& id : instruction.inputs) id = is_inside(id) ? (*copy_of_)(id) : id;
      instructions.push_back(std::move(instruction));
    }
  }

 private:
  /// Positions of instructions, both included.
  struct Range {
    std::size_t first;
    std::size_t last;
  };

  bool is_inside(Id id) const {
    const std::optional<std::size_t> writer = id < writers_.size() ? writers_[id] : std::nullopt;
    return writer && *writer >= ranges_.back().first && *writer <= ranges_.back().last &&
           !crosses_places(program_.instructions[*writer].op);
  }

  /// Passes a value from outside the block through a `checkpoint` op, or returns nothing for a
  /// value inside. Without that op, the compiler would merge the recomputed instructions with the
  /// originals.
  std::optional<Id> from_outside(Id id) {
    if (is_inside(id)) return {};
    const SourceRef source = program_.instructions[ranges_.back().last].source;
    return program_.append({Op::checkpoint, {}, {id}, {}, source}).outputs[0];
  }

  Program& program_;
  Writers writers_;
  std::vector<Range> ranges_;
  std::optional<Recomputation> copy_of_;
};

/// Reverse-mode differentiation of a recorded program, one instruction at a time. Holds the
/// gradient that each value has accumulated so far.
class Reversal {
 public:
  Reversal(Recorder& recorder, std::span<const Id> wanted, bool create_graph)
      : recorder_(recorder),
        create_graph_(create_graph),
        carries_(values_needing_gradient(recorder.program, wanted)),
        gradients_(recorder.program.specs.size()) {}

  void add(Id value, const Tensor& gradient) {
    Tensor& sum = gradients_[value];
    sum = sum.defined() ? sum + gradient : gradient;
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
  /// Differentiates a call of a served model. One instruction gives the gradients of both the input
  /// and the weights, so that the node runs the model's backward pass once.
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
      const Id id = call.inputs[i];
      if (carries_[id]) add(id, fitted(both[i], Spec(recorder_.program.specs[id])));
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
    if (create_graph_) {
      require_second_derivative(instruction.op, instruction.attributes, *instruction.source);
    }
    derive_inputs(
        instruction.op, {{instruction.attributes}, inputs, outputs, incoming},
        [&](std::size_t i) { return carries_[instruction.inputs[i]]; },
        [&](std::size_t i, const Tensor& gradient) { add(instruction.inputs[i], gradient); });
  }

  Recorder& recorder_;
  bool create_graph_;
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

std::vector<bool> values_needing_gradient(const Program& program, std::span<const Id> wanted) {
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

void derive_inputs(Op op, const Derivation& derivation,
                   const std::function<bool(std::size_t)>& is_wanted,
                   const std::function<void(std::size_t, const Tensor&)>& take) {
  const Definition& rules = definition(op);
  if (rules.derive == nullptr && rules.derive_all == nullptr) {
    throw Error("an op must be decomposed before it is differentiated");
  }
  std::vector<Tensor> all;
  if (rules.derive_all != nullptr) all = rules.derive_all(derivation);
  for (std::size_t i = 0; i < derivation.inputs.size(); ++i) {
    if (!is_wanted(i) || !passes_gradient(op, i)) continue;
    const Spec& spec = spec_of(derivation.in(i));
    const Tensor gradient = rules.derive != nullptr ? rules.derive(derivation, i) : all[i];
    // Callers expect a gradient wherever a path leads, even in a program from a peer, so an
    // undefined gradient becomes zeros.
    take(i, gradient.defined() ? fitted(gradient, spec) : zeros_like(derivation.in(i)));
  }
}

std::vector<std::optional<Id>> differentiate(Program& program, std::span<const Seed> seeds,
                                             std::span<const Id> wanted, bool create_graph) {
  const Untracked untracked;
  Recorder recorder(std::move(program));
  auto& instructions = recorder.program.instructions;
  const std::size_t forward_count = instructions.size();
  Reversal reversal(recorder, wanted, create_graph);
  CheckpointedRanges checkpointed(recorder.program);
  for (const auto& [root, gradient] : seeds) {
    reversal.add(root, fitted(recorder.symbol(gradient), Spec(recorder.program.specs[root])));
  }
  for (std::size_t i = forward_count; i-- > 0;) {
    const Instruction instruction = instructions[i];  // A copy, since the list grows.
    const Frame frame(instruction.source);
    const std::size_t first = instructions.size();
    reversal.reverse(instruction);
    for (std::size_t k = first; k < instructions.size(); ++k) {
      instructions[k].derived_from = instruction.op;
    }
    checkpointed.redirect(i, first);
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
  // Room for a few gradient instructions for each forward one. A long list that grows is copied to
  // new pages each time, and room that is never used costs nothing.
  constexpr std::size_t growth = 6;
  Program program;
  program.specs.reserve(growth * share.forward.specs.size());
  program.instructions.reserve(growth * share.forward.instructions.size());
  program.specs = share.forward.specs;
  program.instructions = share.forward.instructions;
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
    if (!gradient) throw Error("a gradient is wanted that no path leads to");
    program.outputs.push_back(*gradient);
  }

  // Each forward value that the gradient instructions read was either saved, or is recomputed here.
  std::vector<bool> known(program.specs.size(), true);
  std::fill_n(known.begin(), share.forward.specs.size(), false);
  for (const Id id : program.inputs) known[id] = true;
  const Writers writers = writers_of(share.forward);
  Recomputation copy_of(share.forward, writers, program,
                        [&](Id id) { return known[id] ? std::optional(id) : std::nullopt; });
  std::vector<Instruction> all = std::exchange(program.instructions, {});
  program.instructions.reserve(all.size() - share.forward.instructions.size());
  for (Instruction& instruction : std::span(all).subspan(share.forward.instructions.size())) {
    try {
      for (Id& id : instruction.inputs) id = known[id] ? id : copy_of(id);
    } catch (const Error& error) {
      throw Error(describe_failure(instruction, error.what(), {}));
    }
    program.instructions.push_back(std::move(instruction));
  }
  for (Id& id : program.outputs) id = known[id] ? id : copy_of(id);
  for (Instruction& step : program.instructions) step.check_finite = share.check_finite;
  return compact(std::move(program));
}

}  // namespace weft::detail
