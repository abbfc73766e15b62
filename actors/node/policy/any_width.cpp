#include "actors/node/policy/any_width.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

using detail::Id;
using detail::Instruction;
using detail::Program;

bool ends_in(const Shape& shape, Dim width) {
  return shape.rank() > 0 && shape[shape.rank() - 1] == width;
}

/// For each value, whether its last axis is that of the model's inputs.
std::vector<bool> find_input_axes(const Program& program, Dim width) {
  std::vector<bool> has_axis(program.specs.size());
  has_axis[program.inputs[0]] = true;
  const auto any = [&](const std::vector<Id>& ids) {
    return std::ranges::any_of(ids, [&](Id id) { return has_axis[id]; });
  };
  const auto mark = [&](const std::vector<Id>& ids) {
    for (const Id id : ids) has_axis[id] = has_axis[id] || ends_in(program.specs[id].shape, width);
  };
  // Forward, up to the linear layers, which sum over the axis.
  for (const Instruction& step : program.instructions) {
    if (!any(step.inputs)) continue;
    if (step.op == Op::linear) {
      mark({step.inputs[0], step.inputs[1]});
    } else {
      mark(step.inputs);
      mark(step.outputs);
    }
  }
  // Backward, into what is combined with the inputs, such as a dropout's mask.
  for (std::size_t i = program.instructions.size(); i-- > 0;) {
    if (any(program.instructions[i].outputs)) mark(program.instructions[i].inputs);
  }
  return has_axis;
}

/// The program with its input axis changed from `width` to any_width. Throws if an op does not
/// accept the new width.
Program widen(const Program& program, Dim width) {
  const std::vector<bool> has_axis = find_input_axes(program, width);
  const auto change = [&](Shape& shape) {
    if (ends_in(shape, width)) shape[shape.rank() - 1] = any_width;
  };
  Program wide;
  for (const Id id : program.inputs) {
    detail::Spec spec = program.specs[id];
    if (has_axis[id]) change(spec.shape);
    wide.add_input(spec);
  }
  for (Instruction step : program.instructions) {
    const bool gives_axis = std::ranges::any_of(step.outputs, [&](Id id) { return has_axis[id]; });
    for (Attribute& attribute : step.attributes) {
      if (auto* shape = std::get_if<Shape>(&attribute); shape != nullptr && gives_axis) {
        change(*shape);
      }
    }
    wide.append(std::move(step));
  }
  if (wide.specs.size() != program.specs.size()) throw Error("an op gives other outputs");
  wide.outputs = program.outputs;
  return wide;
}

}  // namespace

Plan with_any_width(const Plan& model) {
  const detail::PlanData& plan = model.data();
  if (plan.input_names.size() != 1) return model;
  const Shape& input = plan.input(0).shape;
  if (input.rank() != 2 || !input[1].is_fixed()) return model;
  try {
    auto wide = std::make_shared<detail::PlanData>(plan);
    wide->training = widen(plan.training, input[1]);
    wide->evaluation = widen(plan.evaluation, input[1]);
    return Plan(std::move(wide));
  } catch (const Error&) {
    return model;
  }
}

}  // namespace weft::actors
