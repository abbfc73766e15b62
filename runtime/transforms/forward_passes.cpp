#include "runtime/transforms/forward_passes.hpp"

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

std::vector<int> read_counts(const Program& program) {
  std::vector<int> reads(program.specs.size());
  for (const Instruction& instruction : program.instructions) {
    for (const Id id : instruction.inputs) ++reads[id];
  }
  return reads;
}

const Instruction* Producers::of(Id value) const {
  const std::optional<std::size_t> position = writers_[value];
  return position ? &program_.instructions[*position] : nullptr;
}

const Instruction* Producers::of(Id value, Op op) const {
  const Instruction* const instruction = of(value);
  return instruction != nullptr && instruction->op == op ? instruction : nullptr;
}

float Producers::number(Id value) const {
  const Instruction* const full = of(value, Op::full);
  if (full == nullptr || program_.specs[value] != Spec{DType::float32, {}}) {
    return std::numeric_limits<float>::quiet_NaN();
  }
  const Settings settings{full->attributes};
  const std::int64_t times = settings.shape(4).numel();
  return static_cast<float>(settings.real(2) * static_cast<double>(times));
}

}  // namespace weft::detail
