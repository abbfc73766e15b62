#pragma once

// A program while the passes rewrite it for one back end. It is a type of its own, so that what
// they make of it can reach neither another back end nor the wire.

#include <map>
#include <optional>
#include <vector>

#include "runtime/compile/fused_operation.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/program.hpp"

namespace weft::detail {

/// An instruction, or several that were fused.
struct Operation {
  /// If it is fused, this gives only its inputs and outputs, and what a failure is blamed on.
  Instruction instruction;
  std::optional<FusedOperation> fused;

  bool is(Op op) const { return !fused && instruction.op == op; }
  Id in(std::size_t i) const { return instruction.inputs[i]; }
  Id out(std::size_t i = 0) const { return instruction.outputs[i]; }
  Settings settings() const { return {instruction.attributes}; }
};

struct Graph {
  /// A place within the memory of a result that is finished later.
  struct Place {
    Id whole;
    std::size_t offset;  ///< In bytes.
  };

  /// From a checked program with fixed lengths, that stays in one place.
  explicit Graph(Program program, std::size_t updated_count = 0);

  std::vector<Spec> specs;  ///< By id.
  /// By id, the input or result whose memory the value is: itself, unless it is a reshape or
  /// repeat.
  std::vector<Id> owner;
  std::vector<Id> inputs;
  std::vector<Operation> operations;
  std::vector<Id> outputs;
  std::size_t updated;  ///< So many of the first outputs replace the input at their position.
  std::map<Id, Place> places;  ///< Where some results should be written.

  Id add_value(const Spec& spec);
  /// Whether both are the same memory under the same spec.
  bool same(Id a, Id b) const { return owner[a] == owner[b] && specs[a] == specs[b]; }
  /// Removes the tasks that no output needs, as are those that a pass has left without outputs.
  void drop_unused();
};

/// Who writes and reads each piece of memory, at the time that this was made.
class Uses {
 public:
  explicit Uses(Graph& graph);

  /// Null for an input.
  Operation* writer(Id value) const { return writers_[graph_.owner[value]]; }
  /// In order, and once for each of their inputs that it is. Null stands for an output of the
  /// graph.
  const std::vector<Operation*>& readers(Id value) const { return readers_[graph_.owner[value]]; }
  /// The task that wrote the value, if it is a plain `op` and the value has no second reader.
  Operation* private_writer(Id value, Op op) const;

 private:
  const Graph& graph_;
  std::vector<Operation*> writers_;
  std::vector<std::vector<Operation*>> readers_;
};

}  // namespace weft::detail
