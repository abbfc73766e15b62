#include "runtime/parallel/phases.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

// A checkpoint is repeated so that the compiler still sees it, and keeps the recomputation.
bool is_repeated(const Instruction& step) {
  return step.op == Op::full || step.op == Op::reshape || step.op == Op::broadcast ||
         step.op == Op::detach || step.op == Op::checkpoint;
}

}  // namespace

std::vector<Phase> split_into_phases(const Program& program, const std::vector<PhaseGoal>& goals) {
  const Writers writers = writers_of(program);
  std::vector<std::optional<std::size_t>> phase_of(program.instructions.size());
  std::vector<Phase> phases(goals.size());
  for (std::size_t number = 0; number < goals.size(); ++number) {
    Phase& phase = phases[number];
    phase.outputs = goals[number].outputs;
    std::set<Id> needed(phase.outputs.begin(), phase.outputs.end());
    for (std::size_t i = program.instructions.size(); i-- > 0;) {
      const Instruction& step = program.instructions[i];
      if (phase_of[i] ||
          std::ranges::none_of(step.outputs, [&](Id id) { return needed.contains(id); })) {
        continue;
      }
      if (!is_repeated(step)) phase_of[i] = number;
      for (const Id id : step.outputs) needed.erase(id);
      needed.insert(step.inputs.begin(), step.inputs.end());
      phase.program.instructions.push_back(step);
    }
    std::ranges::reverse(phase.program.instructions);
    phase.inputs = goals[number].updated;
    for (const Id id : phase.inputs) needed.erase(id);
    for (const Id id : needed) {
      phase.inputs.push_back(id);
      if (!writers[id]) continue;
      std::vector<Id>& earlier = phases[phase_of[*writers[id]].value()].outputs;
      if (std::ranges::count(earlier, id) == 0) earlier.push_back(id);
    }
  }

  std::set<Id> read_later;
  for (std::size_t number = phases.size(); number-- > 0;) {
    Phase& phase = phases[number];
    for (const Id id : phase.outputs) {
      if (!read_later.contains(id) && std::ranges::count(phase.inputs, id) == 0) {
        phase.expiring.push_back(id);
      }
    }
    for (const Id id : phase.inputs) {
      if (read_later.insert(id).second) phase.expiring.push_back(id);
    }
    phase.program = renumber(
        {program.specs, phase.inputs, std::move(phase.program.instructions), phase.outputs});
  }
  return phases;
}

}  // namespace weft::detail
