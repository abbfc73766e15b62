#include "runtime/compile/graph.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace weft::detail {

Graph::Graph(Program program, std::size_t updated_count)
    : specs(std::move(program.specs)),
      owner(specs.size()),
      inputs(std::move(program.inputs)),
      outputs(std::move(program.outputs)),
      updated(updated_count) {
  std::iota(owner.begin(), owner.end(), 0);
  operations.reserve(program.instructions.size());
  for (Instruction& instruction : program.instructions)
    operations.push_back({std::move(instruction)});
}

Id Graph::add_value(const Spec& spec) {
  specs.push_back(spec);
  return owner.emplace_back(owner.size());
}

void Graph::drop_unused() {
  std::vector<bool> needed(specs.size());
  for (const Id id : outputs) needed[owner[id]] = true;
  for (Operation& operation : std::views::reverse(operations)) {
    if (std::ranges::any_of(operation.instruction.outputs, [&](Id id) { return needed[id]; })) {
      for (const Id id : operation.instruction.inputs) needed[owner[id]] = true;
    } else {
      operation.instruction.outputs.clear();
    }
  }
  std::erase_if(operations,
                [](const Operation& operation) { return operation.instruction.outputs.empty(); });
}

Uses::Uses(Graph& graph)
    : graph_(graph), writers_(graph.specs.size()), readers_(graph.specs.size()) {
  for (Operation& operation : graph.operations) {
    for (const Id id : operation.instruction.inputs)
      readers_[graph.owner[id]].push_back(&operation);
    for (const Id id : operation.instruction.outputs) writers_[id] = &operation;
  }
  for (const Id id : graph.outputs) readers_[graph.owner[id]].push_back(nullptr);
}

Operation* Uses::single_use_producer(Id value, Op op) const {
  Operation* const operation = writer(value);
  return operation != nullptr && operation->is(op) && readers(value).size() == 1 ? operation
                                                                                 : nullptr;
}

}  // namespace weft::detail
