#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <weft/op.hpp>

#include <memory>
#include <weft/source.hpp>
#include "runtime/ir/array.hpp"

namespace weft::detail {

/// Identifies a value: its index in a program or, on a node, the number that its driver gave it.
using Id = std::uint64_t;

using SourceRef = std::shared_ptr<const Source>;

struct Instruction {
  Op op = Op::full;
  Attributes attributes;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  SourceRef source;
  bool check_finite = false;
  std::optional<Op> derived_from;  ///< The op whose derivative this is part of.
};

/// The error message of a failed instruction: "mul: CAUSE (on bob, main.cpp:7)", or "backward of
/// tanh: mul: ...". An empty `node` is left out.
std::string describe_failure(const Instruction& instruction, std::string_view cause,
                             std::string_view node);

/// Whether an op has effects outside its program. Such an op is never removed as dead code, and
/// cannot be in a plan.
constexpr bool crosses_places(Op op) {
  return op == Op::send || op == Op::receive || op == Op::call || op == Op::call_grad ||
         op == Op::commit;
}

/// A function as a list of instructions. Each value is written once, before it is read.
struct Program {
  std::vector<Spec> specs;  ///< By id.
  std::vector<Id> inputs;
  std::vector<Instruction> instructions;
  std::vector<Id> outputs;

  Id add_value(const Spec& spec);
  Id add_input(const Spec& spec);
  /// Checks an instruction against the op table, gives it outputs and appends it.
  const Instruction& append(Instruction instruction);
};

/// Numbers the values in order: the inputs, then each instruction's outputs.
Program renumber(Program program);

/// Removes the instructions that no output needs, and renumbers the values.
Program compact(Program program);

/// For each instruction, the values that nothing needs once it has run.
std::vector<std::vector<Id>> last_uses(const Program& program);

}  // namespace weft::detail
