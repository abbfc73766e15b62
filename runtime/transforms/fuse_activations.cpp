#include <map>

#include "runtime/ops/fused_norm.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/transforms/forward_passes.hpp"

namespace weft::detail {
namespace {

/// An activation of the value `x`, whose instructions read `x` so many times.
struct FoundActivation {
  Id x;
  int reads;
  kernels::Activation function;
};

// Activations are recognised by the instructions that runtime/ops/activation.cpp gives them.

/// where(high <= x, high, where(x <= low, low, x))
std::optional<FoundActivation> find_hardtanh(const Producers& producers, const Instruction& last) {
  const Instruction* const above = producers.of(last.inputs[0], Op::less_equal);
  const Instruction* const raised = producers.of(last.inputs[2], Op::where);
  if (above == nullptr || raised == nullptr) return {};
  const Instruction* const below = producers.of(raised->inputs[0], Op::less_equal);
  const Id x = raised->inputs[2];
  const float low = producers.number(raised->inputs[1]);
  const float high = producers.number(last.inputs[1]);
  const bool matches = below != nullptr && below->inputs[0] == x && above->inputs[1] == x &&
                       producers.number(below->inputs[1]) == low &&
                       producers.number(above->inputs[0]) == high;
  return matches ? std::optional(FoundActivation{x, 3, {low, high}}) : std::nullopt;
}

/// where(0 < x, x, x * slope)
std::optional<FoundActivation> find_leaky_relu(const Producers& producers,
                                               const Instruction& last) {
  const Instruction* const positive = producers.of(last.inputs[0], Op::less);
  const Instruction* const leaked = producers.of(last.inputs[2], Op::mul);
  if (positive == nullptr || leaked == nullptr) return {};
  const Id x = last.inputs[1];
  const float slope = producers.number(leaked->inputs[1]);
  const bool matches = positive->inputs[1] == x && producers.number(positive->inputs[0]) == 0 &&
                       leaked->inputs[0] == x && slope > 0;
  return matches ? std::optional(FoundActivation{x, 3, {.low = 0, .slope = slope}}) : std::nullopt;
}

/// The activation that ends with this instruction, if there is one.
std::optional<FoundActivation> find_activation(const Producers& producers,
                                               const Instruction& last) {
  if (last.op == Op::relu) return FoundActivation{last.inputs[0], 1, {.low = 0}};
  if (last.op != Op::where) return {};
  if (const auto found = find_hardtanh(producers, last)) return found;
  return find_leaky_relu(producers, last);
}

}  // namespace

void fuse_activations(Program& program) {
  const std::vector<int> reads = read_counts(program);
  struct Fusion {
    Id result;
    kernels::Activation function;
  };
  std::map<Id, Fusion> fusions;  // By the norm's result.
  std::vector<bool> is_fused(program.specs.size());
  const Producers producers(program);
  for (const Instruction& instruction : program.instructions) {
    const std::optional<FoundActivation> found = find_activation(producers, instruction);
    if (!found || reads[found->x] != found->reads) continue;
    const Instruction* const norm = producers.of(found->x, internal_op::normalize);
    if (norm == nullptr || norm->outputs[0] != found->x) continue;
    const Id result = instruction.outputs[0];
    is_fused[result] = fusions.try_emplace(found->x, Fusion{result, found->function}).second;
  }
  if (fusions.empty()) return;

  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    if (!instruction.outputs.empty() && is_fused[instruction.outputs[0]]) continue;
    if (instruction.op == internal_op::normalize && fusions.contains(instruction.outputs[0])) {
      const Fusion& fusion = fusions.at(instruction.outputs[0]);
      Instruction& fused = program.instructions.emplace_back(instruction);
      fused.outputs[0] = fusion.result;
      set_activation(fused.attributes, fusion.function);
      // The plain norm stays, in case the caller goes on to use its result.
      for (Id& id : std::span(instruction.outputs).subspan(1)) {
        id = program.add_value(Spec(program.specs[id]));
      }
    }
    program.instructions.push_back(std::move(instruction));
  }
}

}  // namespace weft::detail
