#include "runtime/transforms/decompose.hpp"

#include <algorithm>

#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {

Program decompose_where(const Program& program,
                        const std::function<bool(const Instruction&)>& is_chosen) {
  if (std::ranges::none_of(program.instructions, is_chosen)) return program;
  const Override clean(context(), Context());
  const Untracked untracked;
  PlanRecorder recorder;
  std::vector<Id> ids(program.specs.size());
  for (const Id id : program.inputs) ids[id] = recorder.program.add_input(program.specs[id]);
  for (const Instruction& original : program.instructions) {
    Instruction instruction = original;
    for (Id& id : instruction.inputs) id = ids[id];
    if (is_chosen(original)) {
      const Frame frame(original.source);
      std::vector<Tensor> inputs;
      inputs.reserve(instruction.inputs.size());
      for (const Id id : instruction.inputs) inputs.push_back(recorder.symbol(id));
      const auto outputs = definition(original.op).decompose({original.attributes}, inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        ids[original.outputs[i]] = recorder.id_of(outputs[i]);
      }
    } else {
      for (Id& id : instruction.outputs)
        id = ids[id] = recorder.program.add_value(program.specs[id]);
      recorder.program.instructions.push_back(std::move(instruction));
    }
  }
  for (const Id id : program.outputs) recorder.program.outputs.push_back(ids[id]);
  return renumber(std::move(recorder.program));
}

}  // namespace weft::detail
