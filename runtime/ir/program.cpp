#include "runtime/ir/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <weft/error.hpp>

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

std::string describe_failure(const Instruction& instruction, std::string_view cause,
                             std::string_view node) {
  const auto& forward = instruction.derived_from;
  return fmt::format(
      "{}{}: {} ({}{})", forward ? fmt::format("backward of {}: ", to_string(*forward)) : "",
      to_string(instruction.op), cause, node.empty() ? "" : fmt::format("on {}, ", node),
      to_string(*instruction.source));
}

Id Program::add_value(const Spec& spec) {
  specs.push_back(spec);
  return specs.size() - 1;
}

Id Program::add_input(const Spec& spec) {
  return inputs.emplace_back(add_value(spec));
}

const Instruction& Program::append(Instruction instruction) {
  std::vector<const Spec*> operands;
  operands.reserve(instruction.inputs.size());
  for (const Id id : instruction.inputs) {
    if (id >= specs.size()) throw Error(fmt::format("value {} is read before it is written", id));
    operands.push_back(&specs[id]);
  }
  instruction.outputs.clear();
  for (const Spec& spec : infer(instruction.op, instruction.attributes, operands)) {
    instruction.outputs.push_back(add_value(spec));
  }
  return instructions.emplace_back(std::move(instruction));
}

Program renumber(Program program) {
  Program result;
  result.specs.reserve(program.specs.size());
  std::vector<Id> renamed(program.specs.size());
  for (const Id id : program.inputs) renamed[id] = result.add_input(program.specs[id]);
  for (Instruction& instruction : program.instructions) {
    for (Id& id : instruction.inputs) id = renamed[id];
    for (Id& id : instruction.outputs) id = renamed[id] = result.add_value(program.specs[id]);
  }
  result.instructions = std::move(program.instructions);
  for (const Id id : program.outputs) result.outputs.push_back(renamed[id]);
  return result;
}

Program compact(Program program) {
  std::vector<bool> needed(program.specs.size());
  for (const Id id : program.outputs) needed[id] = true;
  std::vector<Instruction> kept;
  kept.reserve(program.instructions.size());
  for (Instruction& step : std::views::reverse(program.instructions)) {
    const bool read = std::ranges::any_of(step.outputs, [&](Id id) { return needed[id]; });
    if (!read && !crosses_places(step.op)) continue;
    for (const Id id : step.inputs) needed[id] = true;
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  program.instructions = std::move(kept);
  return renumber(std::move(program));
}

std::vector<std::vector<Id>> last_uses(const Program& program) {
  std::vector<bool> needed(program.specs.size());
  for (const Id id : program.outputs) needed[id] = true;
  std::vector<std::vector<Id>> expiring(program.instructions.size());
  for (std::size_t i = expiring.size(); i-- > 0;) {
    const Instruction& instruction = program.instructions[i];
    for (const auto* ids : {&instruction.inputs, &instruction.outputs}) {
      for (const Id id : *ids) {
        if (!needed[id]) expiring[i].push_back(id);
        needed[id] = true;
      }
    }
  }
  return expiring;
}

}  // namespace weft::detail
