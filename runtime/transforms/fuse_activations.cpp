#include <map>

#include "runtime/ops/fused_norm.hpp"
#include "runtime/ops/internal_ops.hpp"
#include "runtime/transforms/forward_passes.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

/// An activation of the value `x`, whose instructions read `x` so many times.
struct FoundActivation {
  Id x;
  int reads;
  kernels::Activation function;
};

/// Recognises activations by the instructions that runtime/ops/activation.cpp gives them.
class ActivationFinder {
 public:
  explicit ActivationFinder(const Program& program)
      : program_(program), writers_(writers_of(program)) {}

  /// The activation that ends with this instruction, if there is one.
  std::optional<FoundActivation> ending_with(const Instruction& last) const {
    if (last.op == Op::relu) return FoundActivation{last.inputs[0], 1, {.low = 0}};
    if (last.op != Op::where) return {};
    if (const auto found = hardtanh(last)) return found;
    return leaky_relu(last);
  }

  const Instruction* writer(Id value, Op op) const {
    const std::optional<std::size_t> position = writers_[value];
    if (!position || program_.instructions[*position].op != op) return nullptr;
    return &program_.instructions[*position];
  }

 private:
  /// The value's number if it is a constant without axes, and otherwise NaN.
  float number(Id value) const {
    const Instruction* const full = writer(value, Op::full);
    constexpr float none = std::numeric_limits<float>::quiet_NaN();
    return full == nullptr ? none : scalar_constant(program_, *full).value_or(none);
  }

  /// where(high <= x, high, where(x <= low, low, x))
  std::optional<FoundActivation> hardtanh(const Instruction& last) const {
    const Instruction* const above = writer(last.inputs[0], Op::less_equal);
    const Instruction* const raised = writer(last.inputs[2], Op::where);
    if (above == nullptr || raised == nullptr) return {};
    const Instruction* const below = writer(raised->inputs[0], Op::less_equal);
    const Id x = raised->inputs[2];
    const float low = number(raised->inputs[1]);
    const float high = number(last.inputs[1]);
    const bool matches = below != nullptr && below->inputs[0] == x && above->inputs[1] == x &&
                         number(below->inputs[1]) == low && number(above->inputs[0]) == high;
    return matches ? std::optional(FoundActivation{x, 3, {low, high}}) : std::nullopt;
  }

  /// where(0 < x, x, x * slope)
  std::optional<FoundActivation> leaky_relu(const Instruction& last) const {
    const Instruction* const positive = writer(last.inputs[0], Op::less);
    const Instruction* const leaked = writer(last.inputs[2], Op::mul);
    const Id x = last.inputs[1];
    const bool matches = positive != nullptr && leaked != nullptr && positive->inputs[1] == x &&
                         number(positive->inputs[0]) == 0 && leaked->inputs[0] == x &&
                         number(leaked->inputs[1]) > 0;
    if (!matches) return {};
    return FoundActivation{x, 3, {.low = 0, .slope = number(leaked->inputs[1])}};
  }

  const Program& program_;
  Writers writers_;
};

}  // namespace

void fuse_activations(Program& program) {
  const std::vector<int> reads = read_counts(program);
  struct Fusion {
    Id result;
    kernels::Activation function;
  };
  std::map<Id, Fusion> fusions;  // By the norm's result.
  std::vector<bool> is_fused(program.specs.size());
  const ActivationFinder finder(program);
  for (const Instruction& instruction : program.instructions) {
    const std::optional<FoundActivation> found = finder.ending_with(instruction);
    if (!found || reads[found->x] != found->reads) continue;
    const Instruction* const norm = finder.writer(found->x, internal_op::normalize);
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
