#include <string>
#include <unordered_map>

#include "runtime/compile/passes.hpp"

namespace weft::detail {
namespace {

/// Of a cat that is taken into the next, so that a long row of them costs no quadratic time.
constexpr std::size_t most_parts = 256;

/// Bytes that are equal only for tasks that compute the same. Numbers count by their bits, so that
/// 0 is not -0.
class Key {
 public:
  Key(const Graph& graph, const std::vector<Id>& identity, const Instruction& instruction) {
    add(instruction.op);
    for (const Attribute& attribute : instruction.attributes) {
      std::visit([&](const auto& value) { add(value); }, attribute);
    }
    for (const Id id : instruction.inputs) {
      add(identity[id]);
      add(graph.specs[id].shape);
    }
  }

  std::string bytes;

 private:
  template <class T>
  void add(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::same_as<T, Subprogram>) {
      add(reinterpret_cast<std::uintptr_t>(value.get()));
    } else {
      add(value.end() - value.begin());
      for (const std::int64_t element : value) add(element);
    }
  }
};

/// Whether the axes that are longer than 1 stay in order.
bool moves_nothing(const Shape& shape, const std::vector<std::int64_t>& axes) {
  std::int64_t last = -1;
  for (const std::int64_t axis : axes) {
    if (shape[axis] != 1 && std::exchange(last, axis) > axis) return false;
  }
  return true;
}

bool only_renames(const Graph& graph, const Task& task) {
  switch (task.instruction.op) {
    case Op::reshape:
    case Op::custom_function:
    case Op::detach: return true;
    case Op::broadcast:
    case Op::slice:
    case Op::sum: return graph.specs[task.in(0)].count() == graph.specs[task.out()].count();
    case Op::cat: return task.instruction.inputs.size() == 1;
    case Op::permute:
      return moves_nothing(graph.specs[task.in(0)].shape, task.settings().integers(0));
    default: return false;
  }
}

void turn_splits_into_slices(Graph& graph) {
  for (Task& task : std::exchange(graph.tasks, {})) {
    if (!task.is(Op::split)) {
      graph.tasks.push_back(std::move(task));
      continue;
    }
    const std::int64_t axis = task.settings().integer(0);
    std::int64_t start = 0;
    for (const Id piece : task.instruction.outputs) {
      const std::int64_t stop = start + graph.specs[piece].shape[axis];
      Instruction& slice = graph.tasks.emplace_back(task).instruction;
      slice.op = Op::slice;
      slice.attributes = {axis, std::exchange(start, stop), stop};
      slice.outputs = {piece};
    }
  }
}

/// An op has only so many inputs and outputs, so long sequences are cut and joined in stages.
void skip_stages(Graph& graph) {
  const Uses uses(graph);
  for (Task& task : graph.tasks) {
    const auto stage = [&](Id id) -> const Task* {
      const Task* writer = uses.writer(id);
      const bool alike = writer != nullptr && writer->is(task.instruction.op) &&
                         graph.same(writer->out(), id) &&
                         writer->settings().integer(0) == task.settings().integer(0);
      return alike ? writer : nullptr;
    };
    std::vector<Id>& inputs = task.instruction.inputs;
    if (const Task* outer = task.is(Op::slice) ? stage(inputs[0]) : nullptr) {
      const Settings own = task.settings();
      const std::int64_t start = outer->settings().integer(1);
      task.instruction.attributes = {own.integer(0), start + own.integer(1),
                                     start + own.integer(2)};
      inputs = {outer->in(0)};
    } else if (task.is(Op::cat)) {
      for (const Id id : std::exchange(inputs, {})) {
        const Task* inner = stage(id);
        const bool joins = inner != nullptr && uses.readers(id).size() == 1 &&
                           inner->instruction.inputs.size() <= most_parts;
        for (const Id part : joins ? inner->instruction.inputs : std::vector{id}) {
          inputs.push_back(part);
        }
      }
    }
  }
}

}  // namespace

void simplify(Graph& graph) {
  turn_splits_into_slices(graph);
  std::unordered_map<std::string, const Task*> seen;
  // As `owner`, but a `checkpoint` gives a value of its own: what reads it is repeated on purpose.
  std::vector<Id> identity = graph.owner;
  const auto rename = [&](Id value, Id original) {
    graph.owner[value] = graph.owner[original];
    identity[value] = identity[original];
  };
  for (Task& task : graph.tasks) {
    std::vector<Id>& outputs = task.instruction.outputs;
    if (task.is(Op::checkpoint)) {
      graph.owner[outputs[0]] = graph.owner[task.in(0)];
    } else if (only_renames(graph, task)) {
      for (std::size_t i = 0; i < outputs.size(); ++i) rename(outputs[i], task.in(i));
    } else {
      const Key key(graph, identity, task.instruction);
      const Task* first = seen.emplace(key.bytes, &task).first->second;
      if (first == &task) continue;
      for (std::size_t i = 0; i < outputs.size(); ++i) rename(outputs[i], first->out(i));
    }
    outputs.clear();
  }
  graph.drop_unused();
  skip_stages(graph);
  graph.drop_unused();
}

}  // namespace weft::detail
