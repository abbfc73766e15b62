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

std::optional<float> scalar_constant(const Program& program, const Instruction& instruction) {
  if (instruction.op != Op::full) return {};
  if (program.specs[instruction.outputs[0]] != Spec{DType::float32, {}}) return {};
  const Settings settings{instruction.attributes};
  const std::int64_t times = settings.shape(4).numel();
  return static_cast<float>(settings.real(2) * static_cast<double>(times));
}

}  // namespace weft::detail
