#include "runtime/ir/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <weft/error.hpp>

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {
namespace {

enum class Finiteness : std::uint8_t { finite, infinite, nan };

template <class Float>
bool has_nan(const Array& array) {
  const std::span values(array.data<const Float>(), array.spec.count());
  return std::ranges::any_of(values, [](Float x) { return std::isnan(x); });
}

Finiteness finiteness_of(const Array& array, kernels::Backend& backend) {
  if (!is_floating(array.spec.dtype)) return Finiteness::finite;
  const Array host = download(array, backend);
  if (all_finite(host)) return Finiteness::finite;
  const bool nan = host.spec.dtype == DType::float32 ? has_nan<float>(host) : has_nan<double>(host);
  return nan ? Finiteness::nan : Finiteness::infinite;
}

}  // namespace

const Array& Slot::value() const {
  if (fault) throw Error(*fault);
  return array;
}

Slot expect(Slot slot, const Spec& spec) {
  if (slot.fault || (slot.array.memory && slot.array.spec == spec)) return slot;
  const std::string came = slot.array.memory ? to_string(slot.array.spec) : "nothing";
  return {{}, make_fault(came + " came where " + to_string(spec) + " was announced")};
}

void compute(const Instruction& instruction, std::span<const Array* const> inputs,
             std::span<Array> outputs, kernels::Backend& backend, std::uint64_t expiring) {
  if (std::ranges::all_of(outputs, [](const Array& out) { return out.spec.count() == 0; })) {
    for (Array& out : outputs) out = Array::allocate(out.spec, backend);
    return;
  }
  // An op without inputs creates an infinity only on purpose, as `full` does for a mask.
  const bool check = instruction.check_finite && !inputs.empty();
  Finiteness before = Finiteness::finite;
  if (check) {
    for (const Array* in : inputs) before = std::max(before, finiteness_of(*in, backend));
  }
  definition(instruction.op).run({{instruction.attributes}, inputs, outputs, backend, expiring});
  if (!check) return;
  for (const Array& out : outputs) {
    const Finiteness after = finiteness_of(out, backend);
    if (after > before) {
      throw Error(after == Finiteness::nan ? "produced NaN" : "produced an infinity");
    }
  }
}

Interpreter::Interpreter(const InterpretedProgram& interpreted, kernels::Backend& backend,
                         std::vector<Slot> inputs, std::string node)
    : interpreted_(interpreted),
      backend_(backend),
      node_(std::move(node)),
      slots_(interpreted.program.specs.size()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    slots_[interpreted.program.inputs[i]] = std::move(inputs[i]);
  }
}

const Instruction* Interpreter::advance() {
  const auto& instructions = interpreted_.program.instructions;
  while (true) {
    if (next_ > 0) {
      for (const Id id : interpreted_.expiring[next_ - 1]) slots_[id].array.memory.reset();
    }
    if (next_ == instructions.size()) return nullptr;
    const std::size_t index = next_++;
    if (crosses_places(instructions[index].op)) return &instructions[index];
    execute(instructions[index], interpreted_.expiring[index]);
  }
}

void Interpreter::execute(const Instruction& instruction, const std::vector<Id>& expiring) {
  Fault fault;
  std::uint64_t expiring_bits = 0;
  operands_.clear();
  for (const Id id : instruction.inputs) {
    if (!fault) fault = slots_[id].fault;
    if (operands_.size() < 64 && std::ranges::find(expiring, id) != expiring.end()) {
      expiring_bits |= std::uint64_t{1} << operands_.size();
    }
    operands_.push_back(&slots_[id].array);
  }
  results_.clear();
  for (const Id id : instruction.outputs) results_.push_back({interpreted_.program.specs[id], {}});
  if (!fault) {
    try {
      compute(instruction, operands_, results_, backend_, expiring_bits);
    } catch (const std::exception& error) {
      fault = make_fault(describe_failure(instruction, error.what(), node_));
      if (!first_fault_) first_fault_ = fault;
    }
  }
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (fault) results_[i].memory.reset();
    slots_[instruction.outputs[i]] = {std::move(results_[i]), fault};
  }
}

std::vector<Slot> Interpreter::outputs() const {
  std::vector<Slot> outputs;
  outputs.reserve(interpreted_.program.outputs.size());
  for (const Id id : interpreted_.program.outputs) outputs.push_back(slots_[id]);
  return outputs;
}

std::vector<Array> interpret(const InterpretedProgram& interpreted, kernels::Backend& backend,
                             std::vector<Array> inputs) {
  Interpreter interpreter(interpreted, backend, {});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    interpreter[interpreted.program.inputs[i]].array = std::move(inputs[i]);
  }
  interpreter.advance();
  if (const Fault& fault = interpreter.first_fault()) throw Error(*fault);
  std::vector<Array> outputs;
  outputs.reserve(interpreted.program.outputs.size());
  for (const Id id : interpreted.program.outputs) outputs.push_back(interpreter[id].array);
  return outputs;
}

}  // namespace weft::detail
