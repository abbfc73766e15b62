#include <string>
#include <unordered_map>

#include "runtime/compile/passes.hpp"

namespace weft::detail {
namespace {

/// A cat is merged into the next only if it has at most this many inputs, so that a long series of
/// cats does not take quadratic time.
constexpr std::size_t most_parts = 256;

/// The key for common subexpression elimination: two keys are equal only if their instructions
/// compute the same value. Numbers are compared by their bits, so that 0 differs from -0.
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

bool only_aliases(const Graph& graph, const Operation& operation) {
  switch (operation.instruction.op) {
    case Op::reshape:
    case Op::custom_function:
    case Op::detach: return true;
    case Op::broadcast:
    case Op::slice:
    case Op::sum:
      return graph.specs[operation.in(0)].count() == graph.specs[operation.out()].count();
    case Op::cat: return operation.instruction.inputs.size() == 1;
    case Op::permute:
      return moves_nothing(graph.specs[operation.in(0)].shape, operation.settings().integers(0));
    default: return false;
  }
}

void turn_splits_into_slices(Graph& graph) {
  for (Operation& operation : std::exchange(graph.operations, {})) {
    if (!operation.is(Op::split)) {
      graph.operations.push_back(std::move(operation));
      continue;
    }
    const std::int64_t axis = operation.settings().integer(0);
    std::int64_t start = 0;
    for (const Id piece : operation.instruction.outputs) {
      const std::int64_t stop = start + graph.specs[piece].shape[axis];
      Instruction& slice = graph.operations.emplace_back(operation).instruction;
      slice.op = Op::slice;
      slice.attributes = {axis, std::exchange(start, stop), stop};
      slice.outputs = {piece};
    }
  }
}

/// Merges a slice of a slice, and a cat of cats, along one axis. These arise because an op's inputs
/// and outputs are limited in number, so long sequences are split and joined in stages.
void merge_nested_slices_and_cats(Graph& graph) {
  const Uses uses(graph);
  for (Operation& operation : graph.operations) {
    const auto stage = [&](Id id) -> const Operation* {
      const Operation* writer = uses.writer(id);
      const bool alike = writer != nullptr && writer->is(operation.instruction.op) &&
                         graph.same(writer->out(), id) &&
                         writer->settings().integer(0) == operation.settings().integer(0);
      return alike ? writer : nullptr;
    };
    std::vector<Id>& inputs = operation.instruction.inputs;
    if (const Operation* outer = operation.is(Op::slice) ? stage(inputs[0]) : nullptr) {
      const Settings own = operation.settings();
      const std::int64_t start = outer->settings().integer(1);
      operation.instruction.attributes = {own.integer(0), start + own.integer(1),
                                          start + own.integer(2)};
      inputs = {outer->in(0)};
    } else if (operation.is(Op::cat)) {
      for (const Id id : std::exchange(inputs, {})) {
        const Operation* inner = stage(id);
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
  std::unordered_map<std::string, const Operation*> seen;
  // Like `graph.owner`, except that a checkpoint's output counts as a new value. The ops that read
  // it recompute on purpose, and must not be merged with the originals.
  std::vector<Id> identity = graph.owner;
  const auto rename = [&](Id value, Id original) {
    graph.owner[value] = graph.owner[original];
    identity[value] = identity[original];
  };
  for (Operation& operation : graph.operations) {
    std::vector<Id>& outputs = operation.instruction.outputs;
    if (operation.is(Op::checkpoint)) {
      graph.owner[outputs[0]] = graph.owner[operation.in(0)];
    } else if (only_aliases(graph, operation)) {
      for (std::size_t i = 0; i < outputs.size(); ++i) rename(outputs[i], operation.in(i));
    } else {
      const Key key(graph, identity, operation.instruction);
      const Operation* first = seen.emplace(key.bytes, &operation).first->second;
      if (first == &operation) continue;
      for (std::size_t i = 0; i < outputs.size(); ++i) rename(outputs[i], first->out(i));
    }
    outputs.clear();
  }
  graph.drop_unused();
  merge_nested_slices_and_cats(graph);
  graph.drop_unused();
}

}  // namespace weft::detail
