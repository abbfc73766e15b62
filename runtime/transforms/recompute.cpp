#include "runtime/transforms/recompute.hpp"

#include <set>
#include <utility>
#include <weft/error.hpp>

namespace weft::detail {

Writers writers_of(const Program& program) {
  Writers writers(program.specs.size());
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    for (const Id id : program.instructions[i].outputs) writers[id] = i;
  }
  return writers;
}

std::vector<std::size_t> instructions_for(Id value, const Program& program, const Writers& writers,
                                          const std::function<bool(Id)>& is_known) {
  std::set<std::size_t> needed;
  std::vector<Id> stack{value};
  while (!stack.empty()) {
    const Id id = stack.back();
    stack.pop_back();
    if (is_known(id)) continue;
    const std::optional<std::size_t> writer = writers.at(id);
    if (!writer || crosses_places(program.instructions[*writer].op)) {
      throw Error("it reads a value that was not kept");
    }
    if (!needed.insert(*writer).second) continue;
    const std::vector<Id>& inputs = program.instructions[*writer].inputs;
    stack.insert(stack.end(), inputs.begin(), inputs.end());
  }
  return {needed.begin(), needed.end()};
}

Recomputation::Recomputation(const Program& source, const Writers& writers, Program& target,
                             Given given)
    : source_(source), writers_(writers), target_(target), given_(std::move(given)) {}

Id Recomputation::operator()(Id value) {
  const auto known = [this](Id id) { return is_known(id); };
  for (const std::size_t position : instructions_for(value, source_, writers_, known)) {
    Instruction copy = source_.instructions[position];
    for (Id& id : copy.inputs) id = copies_.at(id);
    for (Id& id : copy.outputs) {
      const Id original = std::exchange(id, target_.add_value(Spec(source_.specs[id])));
      copies_.try_emplace(original, id);
    }
    target_.instructions.push_back(std::move(copy));
  }
  return copies_.at(value);
}

bool Recomputation::is_known(Id value) {
  if (copies_.contains(value)) return true;
  const std::optional<Id> given = given_(value);
  if (given) copies_.emplace(value, *given);
  return given.has_value();
}

}  // namespace weft::detail
