#include "runtime/plan/plan_editor.hpp"

#include <algorithm>
#include <utility>

namespace weft::detail {
namespace {

Program with_inferred_specs(Program program) {
  program = renumber(std::move(program));
  Program result;
  for (const Id id : program.inputs) result.add_input(program.specs[id]);
  for (Instruction& step : program.instructions) result.append(std::move(step));
  result.outputs = std::move(program.outputs);
  return result;
}

}  // namespace

PlanEditor::PlanEditor(const PlanData& plan)
    : programs{plan.training, plan.evaluation}, plan_(plan) {
  std::size_t output = plan.output_count();
  for (std::size_t i = 0; i < plan.weights.size(); ++i) {
    const auto& [name, role, value] = plan.weights[i];
    const std::size_t input = plan.input_names.size() + i;
    weights.push_back({plan.names_of(i),
                       role,
                       value,
                       {plan.training.inputs[input], plan.evaluation.inputs[input]},
                       role == Leaf::Role::buffer ? plan.training.outputs[output++] : 0});
  }
  programs[training].outputs.resize(plan.output_count());
}

std::size_t PlanEditor::add(std::string name, Leaf::Role role, Array value) {
  const std::array ids{programs[training].add_value(value.spec),
                       programs[evaluation].add_value(value.spec)};
  weights.push_back({{std::move(name)}, role, std::move(value), ids});
  return weights.size() - 1;
}

PlanData PlanEditor::finish() && {
  std::erase_if(weights, [](const Weight& weight) { return weight.names.empty(); });
  std::ranges::sort(weights, {}, [](const Weight& weight) { return weight.names[0]; });
  for (const Mode mode : {training, evaluation}) {
    Program& program = programs[mode];
    auto next = program.inputs.begin() + std::ssize(plan_.input_names);
    next = program.inputs.erase(next, next + std::ssize(plan_.weights));
    for (const Weight& weight : weights) {
      next = program.inputs.insert(next, weight.ids[mode]) + 1;
      program.specs[weight.ids[mode]] = weight.value.spec;
      if (mode == training && weight.role == Leaf::Role::buffer) {
        program.outputs.push_back(weight.next);
      }
    }
  }
  plan_.training = with_inferred_specs(std::move(programs[training]));
  plan_.evaluation = with_inferred_specs(std::move(programs[evaluation]));
  plan_.weights.clear();
  plan_.tied.clear();
  plan_.digests.clear();
  for (const Weight& weight : weights) {
    plan_.weights.push_back({weight.names[0], weight.role, weight.value});
    for (const std::string& name : std::span(weight.names).subspan(1)) {
      plan_.tied[name] = weight.names[0];
    }
  }
  plan_.check();
  return std::move(plan_);
}

}  // namespace weft::detail
