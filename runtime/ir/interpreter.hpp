#pragma once

// Runs instructions one by one, on any back end: the ops that a driver sends to a node, and the
// gradient instructions of backward(). A program that runs many times is compiled instead.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// Why a value could not be computed. It propagates to every value computed from that one.
using Fault = std::shared_ptr<const std::string>;

inline Fault make_fault(std::string message) {
  return std::make_shared<const std::string>(std::move(message));
}

/// A value, or the fault that took its place.
struct Slot {
  Array array;
  Fault fault;

  /// Throws the fault, if there is one.
  const Array& value() const;
};

/// Validates a slot from another place. Returns it if it holds a fault or a value with `spec`, and
/// otherwise a fault that describes the mismatch.
Slot expect(Slot slot, const Spec& spec);

/// Runs one checked instruction. The caller sets the specs of `outputs`. For `expiring`, see Run. A
/// thrown Error gives only the cause, without the op or the line.
void compute(const Instruction& instruction, std::span<const Array* const> inputs,
             std::span<Array> outputs, kernels::Backend& backend, std::uint64_t expiring = 0);

/// A checked program with fixed lengths and no op left to decompose, ready to run many times.
struct InterpretedProgram {
  explicit InterpretedProgram(Program source)
      : program(std::move(source)), expiring(last_uses(program)) {}

  Program program;
  /// For each instruction, the values whose last use it is.
  std::vector<std::vector<Id>> expiring;
};

/// One run of a program. Each value is dropped after its last use.
class Interpreter {
 public:
  /// The inputs are in the back end's memory. `node` goes into the messages of faults.
  Interpreter(const InterpretedProgram& interpreted, kernels::Backend& backend,
              std::vector<Slot> inputs, std::string node = {});

  /// Runs until the next instruction that crosses places and returns it, or returns null at the
  /// end. The caller executes that instruction on the slots, and then calls advance() again.
  const Instruction* advance();

  Slot& operator[](Id id) { return slots_[id]; }
  std::vector<Slot> outputs() const;
  /// The first fault that an instruction of this run caused, as opposed to inherited from an input.
  const Fault& first_fault() const { return first_fault_; }

 private:
  void execute(const Instruction& instruction, const std::vector<Id>& expiring);

  const InterpretedProgram& interpreted_;
  kernels::Backend& backend_;
  std::string node_;
  std::vector<Slot> slots_;
  std::size_t next_ = 0;
  Fault first_fault_;
  std::vector<const Array*> operands_;
  std::vector<Array> results_;
};

/// Runs a program that stays in one place. Throws its first fault.
std::vector<Array> interpret(const InterpretedProgram& interpreted, kernels::Backend& backend,
                             std::vector<Array> inputs);

}  // namespace weft::detail
