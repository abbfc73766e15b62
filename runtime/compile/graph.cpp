#include "runtime/compile/graph.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace weft::detail {

Graph::Graph(Program program)
    : specs(std::move(program.specs)),
      owner(specs.size()),
      inputs(std::move(program.inputs)),
      outputs(std::move(program.outputs)) {
  std::iota(owner.begin(), owner.end(), 0);
  tasks.reserve(program.instructions.size());
  for (Instruction& instruction : program.instructions) tasks.push_back({std::move(instruction)});
}

Id Graph::add_value(const Spec& spec) {
  specs.push_back(spec);
  return owner.emplace_back(owner.size());
}

void Graph::drop_unused() {
  std::vector<bool> needed(specs.size());
  for (const Id id : outputs) needed[owner[id]] = true;
  for (Task& task : std::views::reverse(tasks)) {
    if (std::ranges::any_of(task.instruction.outputs, [&](Id id) { return needed[id]; })) {
      for (const Id id : task.instruction.inputs) needed[owner[id]] = true;
    } else {
      task.instruction.outputs.clear();
    }
  }
  std::erase_if(tasks, [](const Task& task) { return task.instruction.outputs.empty(); });
}

Uses::Uses(Graph& graph)
    : graph_(graph), writers_(graph.specs.size()), readers_(graph.specs.size()) {
  for (Task& task : graph.tasks) {
    for (const Id id : task.instruction.inputs) readers_[graph.owner[id]].push_back(&task);
    for (const Id id : task.instruction.outputs) writers_[id] = &task;
  }
  for (const Id id : graph.outputs) readers_[graph.owner[id]].push_back(nullptr);
}

Task* Uses::private_writer(Id value, Op op) const {
  Task* const task = writer(value);
  return task != nullptr && task->is(op) && readers(value).size() == 1 ? task : nullptr;
}

}  // namespace weft::detail
