#pragma once

// Runs instructions one by one, on any back end: the ops that a driver sends to a node, and the
// gradient instructions of backward(). A program that runs many times is compiled instead.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// Why a value could not be computed. It poisons whatever is computed from that value.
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

/// A slot from elsewhere, or a fault if it holds anything but a fault or a value of that spec.
Slot expect(Slot slot, const Spec& spec);

/// Runs one checked instruction. `outputs` come with their specs. An Error gives the cause alone.
void compute(const Instruction& instruction, std::span<const Array* const> inputs,
             std::span<Array> outputs, kernels::Backend& backend, std::uint64_t expiring = 0);

/// A checked program with fixed lengths and no op left to decompose, ready to run many times.
struct InterpretedProgram {
  explicit InterpretedProgram(Program source)
      : program(std::move(source)), expiring(last_uses(program)) {}

  Program program;
  std::vector<std::vector<Id>> expiring;
};

/// One run of a program. Each value is dropped after its last use.
class Interpreter {
 public:
  /// The inputs are in the back end's memory. `node` goes into the messages of faults.
  Interpreter(const InterpretedProgram& interpreted, kernels::Backend& backend,
              std::vector<Slot> inputs, std::string node = {});

  /// Runs to the end and returns null, or to the next instruction that crosses places. The caller
  /// carries that one out on the slots, and then calls this again.
  const Instruction* advance();

  Slot& operator[](Id id) { return slots_[id]; }
  std::vector<Slot> outputs() const;
  /// The first fault that began in this run.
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
