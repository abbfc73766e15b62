#pragma once

// The form of a program that the passes rewrite for one back end. It is a separate type from
// Program, so that a rewritten program can neither run on another back end nor be sent to a peer.

#include <map>
#include <optional>
#include <vector>

#include "runtime/compile/fused_operation.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/ir/program.hpp"

namespace weft::detail {

/// An instruction, or several that were fused.
struct Operation {
  /// For a fused operation, this supplies only the inputs, the outputs, and the op and source line
  /// that an error names.
  Instruction instruction;
  std::optional<FusedOperation> fused;

  bool is(Op op) const { return !fused && instruction.op == op; }
  Id in(std::size_t i) const { return instruction.inputs[i]; }
  Id out(std::size_t i = 0) const { return instruction.outputs[i]; }
  Settings settings() const { return {instruction.attributes}; }
};

struct Graph {
  /// A position in the memory of a later result, such as a cat's output.
  struct Place {
    Id whole;
    std::size_t offset;  ///< In bytes.
  };

  /// The program must be checked, have fixed lengths, and run in one place.
  explicit Graph(Program program, std::size_t updated_count = 0);

  std::vector<Spec> specs;  ///< By id.
  /// Indexed by id: the value's owner, which is the input or result whose memory it uses. A value
  /// is its own owner unless it is an alias, such as a reshape or a repeated computation.
  std::vector<Id> owner;
  std::vector<Id> inputs;
  std::vector<Operation> operations;
  std::vector<Id> outputs;
  std::size_t updated;  ///< How many leading outputs overwrite the input at the same position.
  std::map<Id, Place> places;  ///< The results to write directly into a part of a later result.

  Id add_value(const Spec& spec);
  /// Whether both values have the same memory and the same spec.
  bool same(Id a, Id b) const { return owner[a] == owner[b] && specs[a] == specs[b]; }
  /// Removes the operations that no output depends on, including those whose outputs a pass has
  /// cleared.
  void drop_unused();
};

/// An index of the operations that write and read each value's memory. It does not follow later
/// changes to the graph.
class Uses {
 public:
  explicit Uses(Graph& graph);

  /// The operation that produces the value. Null for an input of the graph.
  Operation* writer(Id value) const { return writers_[graph_.owner[value]]; }
  /// The operations that read the value, in order, with one entry for each use. A null entry means
  /// that the value is an output of the graph.
  const std::vector<Operation*>& readers(Id value) const { return readers_[graph_.owner[value]]; }
  /// The operation that produces the value, if it is an unfused `op` and the value has exactly one
  /// reader. Otherwise null.
  Operation* single_use_producer(Id value, Op op) const;

 private:
  const Graph& graph_;
  std::vector<Operation*> writers_;
  std::vector<std::vector<Operation*>> readers_;
};

}  // namespace weft::detail
