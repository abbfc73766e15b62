// Rewrites a plan so that each LoRA adapter is a part of its layer's weight.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <weft/lora.hpp>
#include <weft/ops.hpp>

#include "runtime/base/text.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/plan_editor.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

using namespace detail;

constexpr std::array modes{PlanEditor::training, PlanEditor::evaluation};

Array merged_value(const PlanData& plan, const LinearAdapter& adapter) {
  const bool trains = !adapter.calls[PlanEditor::training].empty();
  const Program& program = trains ? plan.training : plan.evaluation;
  const Instruction& product = program.instructions[adapter.calls[trains ? 0 : 1][0].product];
  const DType dtype = program.specs[product.inputs[1]].dtype;
  const Tensor a = wrap(plan.weights[adapter.a].value).to(dtype);
  const Tensor change = matmul(wrap(plan.weights[adapter.b].value).to(dtype), a) * adapter.scale;
  return fetch(wrap(plan.weights[adapter.layer].value).to(dtype) +
               (adapter.fan_in_fan_out ? transpose(change, 0, 1) : change));
}

/// Makes each reader of an adapter's sum read the layer's own result.
void bypass_adapters(PlanEditor& editor, PlanEditor::Mode mode,
                     const std::vector<LinearAdapter>& adapters) {
  Program& program = editor.programs[mode];
  std::vector<Id> replaced(program.specs.size());
  std::iota(replaced.begin(), replaced.end(), 0);
  for (const LinearAdapter& adapter : adapters) {
    for (const LinearAdapter::Call& call : adapter.calls[mode]) {
      replaced[program.instructions[call.sum].outputs[0]] = call.layer_result;
    }
  }
  for (Instruction& step : program.instructions) {
    for (Id& id : step.inputs) id = replaced[id];
  }
  for (Id& id : program.outputs) id = replaced[id];
  if (mode != PlanEditor::training) return;
  for (PlanEditor::Weight& weight : editor.weights) weight.next = replaced[weight.next];
}

/// Removes the instructions that no output needs. Returns, for each weight, whether it is needed.
std::vector<bool> remove_unneeded(PlanEditor& editor) {
  std::vector<bool> used(editor.weights.size());
  for (const PlanEditor::Mode mode : modes) {
    Program& program = editor.programs[mode];
    std::set<Id> needed(program.outputs.begin(), program.outputs.end());
    for (const PlanEditor::Weight& weight : editor.weights) {
      const bool changes = mode == PlanEditor::training && weight.role == Leaf::Role::buffer &&
                           weight.next != weight.ids[mode];
      if (changes) needed.insert(weight.next);
    }
    std::vector<Instruction> kept;
    for (std::size_t i = program.instructions.size(); i-- > 0;) {
      Instruction& step = program.instructions[i];
      if (std::ranges::none_of(step.outputs, [&](Id id) { return needed.contains(id); })) continue;
      needed.insert(step.inputs.begin(), step.inputs.end());
      kept.push_back(std::move(step));
    }
    program.instructions.assign(kept.rbegin(), kept.rend());
    for (std::size_t i = 0; i < used.size(); ++i) {
      used[i] = used[i] || needed.contains(editor.weights[i].ids[mode]);
    }
  }
  return used;
}

}  // namespace

Plan merge_lora(const Plan& model) {
  const PlanData& plan = model.data();
  const std::vector<LinearAdapter> adapters = linear_adapters(plan);
  if (adapters.empty()) return model;
  model.weights();  // Throws if the plan came without their values.

  const Untracked untracked;
  PlanEditor editor(plan);
  for (const LinearAdapter& adapter : adapters) {
    const std::size_t merged = editor.add(adapter.layer_name, plan.weights[adapter.layer].role,
                                          merged_value(plan, adapter));
    for (const PlanEditor::Mode mode : modes) {
      for (const LinearAdapter::Call& call : adapter.calls[mode]) {
        editor.programs[mode].instructions[call.product].inputs[1] =
            editor.weights[merged].ids[mode];
      }
    }
    std::erase(editor.weights[adapter.layer].names, adapter.layer_name);
    editor.weights[adapter.a].names.clear();
    editor.weights[adapter.b].names.clear();
  }
  for (const PlanEditor::Mode mode : modes) bypass_adapters(editor, mode, adapters);
  const std::vector<bool> used = remove_unneeded(editor);

  // If nothing else uses a layer's old weight, its other names are those of the same module.
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    if (used[adapters[i].layer]) continue;
    std::ranges::move(std::exchange(editor.weights[adapters[i].layer].names, {}),
                      std::back_inserter(editor.weights[plan.weights.size() + i].names));
  }
  for (std::size_t i = 0; i < editor.weights.size(); ++i) {
    std::vector<std::string>& names = editor.weights[i].names;
    std::ranges::transform(names, names.begin(), base_name);
    std::erase(names, "");
    if (!names.empty() || !used[i]) continue;
    throw Error(
        fmt::format("the adapters cannot be merged, since the model also uses \"{}\" apart "
                    "from them",
                    printable(plan.weights[i].name)));
  }
  return Plan(std::make_shared<const PlanData>(std::move(editor).finish()));
}

Weights original_state_dict(const Plan& model) {
  const PlanData& plan = model.data();
  const auto is_marked = [](const Instruction& step) {
    return step.source->module.ends_with(added_adapter_mark);
  };
  const bool is_added = std::ranges::any_of(plan.training.instructions, is_marked) ||
                        std::ranges::any_of(plan.evaluation.instructions, is_marked);
  return (is_added ? merge_lora(model) : model).state_dict();
}

}  // namespace weft
