#include "runtime/ir/commit.hpp"

#include <algorithm>
#include <weft/error.hpp>

namespace weft::detail {

Commit::Commit(const Instruction& instruction) {
  const auto number = [&](std::size_t i) {
    const Attributes& all = instruction.attributes;
    const auto* value = all.size() == 2 ? std::get_if<std::int64_t>(&all[i]) : nullptr;
    if (value == nullptr || *value < 0) throw Error("it needs a count and a step, each 0 or more");
    return static_cast<std::size_t>(*value);
  };
  const std::size_t count = number(0);
  const std::size_t result_count = std::max<std::size_t>(count, 1);
  const std::span inputs(instruction.inputs);
  if (count > inputs.size() / 2 || result_count > instruction.outputs.size()) {
    throw Error("it has too few inputs or outputs for its count");
  }
  fresh = inputs.first(count);
  old = inputs.subspan(count, count);
  conditions = inputs.subspan(2 * count);
  results = std::span(instruction.outputs).first(result_count);
  step = number(1);
}

void run_with_commits(Interpreter& interpreter) {
  const auto slot_of = [&](Id id) -> const Slot& { return interpreter[id]; };
  Fault failed_update;
  while (const Instruction* instruction = interpreter.advance()) {
    const Commit commit(*instruction);
    const Fault fault = commit.failure(slot_of, failed_update);
    for (std::size_t i = 0; i < commit.fresh.size(); ++i) {
      interpreter[commit.results[i]] = interpreter[fault ? commit.old[i] : commit.fresh[i]];
    }
    interpreter[instruction->outputs.back()].fault = fault;
    if (!failed_update) failed_update = fault;
  }
}

}  // namespace weft::detail
