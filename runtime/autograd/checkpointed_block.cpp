#include "runtime/autograd/checkpointed_block.hpp"

#include <weft/autograd.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/context.hpp"

namespace weft {
namespace detail {

CheckpointedBlock* CheckpointedBlock::of(Op op) {
  const Context& here = context();
  if (here.checkpointed == nullptr || here.recorder != nullptr || here.untracked) return nullptr;
  return crosses_places(op) ? nullptr : here.checkpointed;
}

Id CheckpointedBlock::id_of(const ValueRef& value) {
  const auto [entry, added] = ids_.try_emplace(value);
  if (added) {
    entry->second = program_.add_input(value->array.spec);
    writers_.emplace_back();
    outside_.emplace(entry->second, value);
  }
  return entry->second;
}

void CheckpointedBlock::add(const Call& call, std::span<const Tensor> outputs) {
  Instruction instruction{call.op, call.attributes, {}, {}, source_at(call.at)};
  for (const Tensor& input : call.inputs) instruction.inputs.push_back(id_of(input.cell()->value));
  for (const Tensor& output : outputs) {
    const Id id = instruction.outputs.emplace_back(program_.add_value(spec_of(output)));
    ids_.emplace(output.cell()->value, id);
    writers_.emplace_back(program_.instructions.size());
  }
  program_.instructions.push_back(std::move(instruction));
}

void CheckpointedBlock::mark_recomputable(Function& function, const Call& call,
                                          std::span<const Tensor> outputs) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Cell& cell = *call.inputs[i].cell();
    Function::Input& input = function.inputs[i];
    const Id id = id_of(cell.value);
    if (cell.leaf || outside_.contains(id)) {
      input.kept = cell.value;
    } else {
      input.kept = nullptr;
      input.recomputable = {shared_from_this(), id};
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    function.outputs[i].kept = nullptr;
    function.outputs[i].recomputable = {shared_from_this(), id_of(outputs[i].cell()->value)};
  }
}

ValueRef CheckpointedBlock::outside_value(Id id) const {
  const auto entry = outside_.find(id);
  return entry != outside_.end() ? entry->second : nullptr;
}

ValueRef CheckpointedBlock::compute(Id value, const Place& place,
                                    std::unordered_map<Id, ValueRef>& computed) const {
  const Untracked untracked;
  const auto is_known = [&](Id id) { return computed.contains(id) || outside_.contains(id); };
  const auto value_of = [&](Id id) {
    return computed.contains(id) ? computed.at(id) : outside_.at(id);
  };
  for (const std::size_t position : instructions_for(value, program_, writers_, is_known)) {
    const Instruction& instruction = program_.instructions[position];
    const Frame frame(instruction.source);
    Call call{instruction.op, {}, instruction.attributes, place};
    for (const Id id : instruction.inputs) call.inputs.push_back(handle_to(value_of(id)));
    const std::vector<Tensor> outputs = dispatch(call);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      computed[instruction.outputs[i]] = outputs[i].cell()->value;
    }
  }
  return value_of(value);
}

}  // namespace detail

using namespace detail;

std::vector<Tensor> checkpoint(const std::function<std::vector<Tensor>()>& block, Caller at) {
  Check{"checkpoint", at}(block != nullptr, "the block is empty");
  Context& here = context();
  if (!here.recording) return block();
  if (here.recorder != nullptr) {
    const Tensor start = full({}, {false, at}, DType::boolean);
    std::vector<Tensor> results = block();
    for (Tensor& result : results) {
      if (!result.defined() || !is_floating(result.dtype())) continue;
      result = apply(Op::checkpoint, {result, start}, {}, at);
    }
    return results;
  }
  if (here.checkpointed != nullptr) return block();
  const auto record = std::make_shared<CheckpointedBlock>();
  const Override open(here.checkpointed, record.get());
  std::vector<Tensor> results = block();
  record->close();
  return results;
}

Tensor checkpoint(const std::function<Tensor()>& block, Caller at) {
  Check{"checkpoint", at}(block != nullptr, "the block is empty");
  return checkpoint([&] { return std::vector{block()}; }, at)[0];
}

}  // namespace weft
