#include "runtime/plan/narrow_weights.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "kernels/half.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {
namespace {

using Matrices = std::vector<PlanEditor::Weight*>;

/// Whether `Half` holds every value exactly, and needs its last bit for some. Without the second
/// test, zeros that wait for a file's values would count too.
template <class Half>
bool came_as(const Matrices& matrices) {
  bool needs_last_bit = false;
  for (const PlanEditor::Weight* weight : matrices) {
    for (const float x : std::span(weight->value.data<const float>(), weight->value.spec.count())) {
      const Half stored = Half::from(x);
      if (stored.widened() != x) return false;
      needs_last_bit = needs_last_bit || (stored.bits & 1U) != 0;
    }
  }
  return needs_last_bit;
}

/// Converts each of the values to float32 where it is first used. An embedding's rows are converted
/// in place of its table.
void widen_uses(Program& program, const std::set<Id>& narrow) {
  std::map<Id, Id> wide;
  const auto append_cast = [&](Id from, Id to, const SourceRef& source) {
    program.instructions.push_back({Op::cast, {DType::float32}, {from}, {to}, source});
  };
  for (Instruction& step : std::exchange(program.instructions, {})) {
    if (step.op == Op::embedding && narrow.contains(step.inputs[1])) {
      const Id rows = program.add_value(Spec(program.specs[step.outputs[0]]));
      const Id result = std::exchange(step.outputs[0], rows);
      program.instructions.push_back(step);
      append_cast(rows, result, step.source);
      continue;
    }
    for (Id& id : step.inputs) {
      if (!narrow.contains(id)) continue;
      if (!wide.contains(id)) {
        wide[id] = program.add_value(Spec(program.specs[id]));
        append_cast(id, wide[id], step.source);
      }
      id = wide[id];
    }
    program.instructions.push_back(std::move(step));
  }
}

}  // namespace

void narrow_weights(PlanEditor& editor, const std::set<std::string>& names) {
  Matrices matrices;
  for (PlanEditor::Weight& weight : editor.weights) {
    const Spec& spec = weight.value.spec;
    const auto is_output = [&](PlanEditor::Mode mode) {
      return std::ranges::count(editor.programs[mode].outputs, weight.ids[mode]) > 0;
    };
    if (names.contains(weight.names[0]) && weight.role != Leaf::Role::buffer &&
        spec.dtype == DType::float32 && spec.shape.rank() > 1 && weight.value.memory &&
        !is_output(PlanEditor::training) && !is_output(PlanEditor::evaluation)) {
      matrices.push_back(&weight);
    }
  }
  const bool is_bfloat = came_as<kernels::Bfloat16>(matrices);
  if (!is_bfloat && !came_as<kernels::Float16>(matrices)) return;
  for (PlanEditor::Weight* weight : matrices) {
    weight->role = Leaf::Role::frozen;
    weight->value = fetch(wrap(weight->value).to(is_bfloat ? DType::bfloat16 : DType::float16));
  }
  for (const PlanEditor::Mode mode : {PlanEditor::training, PlanEditor::evaluation}) {
    std::set<Id> narrow;
    for (const PlanEditor::Weight* weight : matrices) narrow.insert(weight->ids[mode]);
    widen_uses(editor.programs[mode], narrow);
  }
}

}  // namespace weft::detail
