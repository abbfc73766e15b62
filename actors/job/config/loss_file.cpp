#include "actors/job/config/loss_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <set>
#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/plan_setting.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/train/feed.hpp"

namespace weft::job {
namespace {

struct TaskName {
  std::string_view name;
  Task task;
};

constexpr std::array task_names{
    TaskName{"classes", Task::classes},       TaskName{"binary", Task::binary},
    TaskName{"regression", Task::regression}, TaskName{"segmentation", Task::segmentation},
    TaskName{"survival", Task::survival},
};

/// The spec of a placeholder input, for a model output that the loss does not use. Each free length
/// gets a new name, since the loss may use the model's names for other lengths.
detail::Spec ignored_input(const Port& output, std::size_t position) {
  detail::Spec spec{output.dtype, output.shape};
  for (std::size_t axis = 0; axis < spec.shape.rank(); ++axis) {
    if (!spec.shape[axis].has_named_length()) continue;
    spec.shape[axis] = free_length(fmt::format("ignored{}_{}", position, axis));
  }
  return spec;
}

/// Reorders the loss's inputs so that the model's outputs come first. If any input is named after
/// an output, they are matched by name. Otherwise they are matched by position, and the loss is
/// unchanged.
Plan with_outputs_first(const Plan& loss, const std::vector<Port>& outputs) {
  const std::vector<std::string>& names = loss.data().input_names;
  const auto is_output = [&](const std::string& name) {
    return std::ranges::count(outputs, name, &Port::name) > 0;
  };
  if (std::ranges::none_of(names, is_output)) return loss;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) == 1) continue;
    throw Error(fmt::format("two of its inputs are named {}; give each its own name", quote(name)));
  }
  // In loss(prediction, y), "y" may be the name of the model's output by chance. The only label
  // needs no matching name, so nothing else would notice that the two were exchanged.
  if (!is_output(names[0]) && std::ranges::count_if(names, std::not_fn(is_output)) == 1 &&
      std::ranges::any_of(
          outputs, [&](const Port& port) { return port.dtype == loss.data().input(0).dtype; })) {
    throw Error(
        fmt::format("its first input, {}, has no output's name, and a later one has; put the "
                    "model's outputs first, under their names",
                    quote(names[0])));
  }

  detail::PlanData plan = loss.data();
  plan.input_names.clear();
  for (const Port& output : outputs) plan.input_names.push_back(output.name);
  std::ranges::copy_if(names, std::back_inserter(plan.input_names), std::not_fn(is_output));
  for (detail::Program* program : {&plan.training, &plan.evaluation}) {
    const std::vector<detail::Id> old = std::exchange(program->inputs, {});
    for (std::size_t i = 0; i < plan.input_names.size(); ++i) {
      const auto own = std::ranges::find(names, plan.input_names[i]);
      program->inputs.push_back(own != names.end()
                                    ? old[static_cast<std::size_t>(own - names.begin())]
                                    : program->add_value(ignored_input(outputs[i], i)));
    }
    program->inputs.insert(program->inputs.end(), old.begin() + std::ssize(names), old.end());
    *program = renumber(std::move(*program));
  }
  plan.check();
  return Plan(std::make_shared<const detail::PlanData>(std::move(plan)));
}

/// Throws if the loss has a parameter that the model lacks. Only the model's weights are trained,
/// so that parameter would never change.
void refuse_own_parameters(const Setting& table, const Plan& loss, const Plan& model) {
  const Weights of_model = model.weights();
  for (const auto& [name, role, value] : loss.data().weights) {
    if (role != detail::Leaf::Role::parameter || of_model.contains(name)) continue;
    table.fail(fmt::format(
        "has the parameter {}, which is not the model's and so would not be trained. Make it an "
        "output of the model, or keep it constant with freeze = [{}]",
        quote(name), to_toml(name)));
  }
}

/// Whether the loss cuts or shifts its first labels, as a language model's does. The metrics would
/// then compare each output with another label than the loss does.
bool cuts_labels(const detail::PlanData& loss, std::size_t outputs) {
  const detail::Program& program = loss.evaluation;
  std::set<detail::Id> labels{program.inputs[outputs]};
  for (const detail::Instruction& step : program.instructions) {
    if (step.inputs.empty() || !labels.contains(step.inputs[0])) continue;
    const auto is_any = [&](std::initializer_list<Op> ops) {
      return std::ranges::count(ops, step.op) > 0;
    };
    const bool is_cut = is_any({Op::slice, Op::narrow, Op::split, Op::gather, Op::cat});
    if (is_cut &&
        program.specs[step.outputs[0]].shape.numel() != program.specs[step.inputs[0]].shape.numel())
      return true;
    if (is_cut || is_any({Op::cast, Op::reshape, Op::permute, Op::detach}))
      labels.insert(step.outputs[0]);
  }
  return false;
}

void check_task(const Setting& task, const detail::PlanData& loss, std::size_t outputs) {
  if (loss.input_names.size() == outputs)
    task.fail("needs labels for its metrics, and the loss takes none");
  if (!cuts_labels(loss, outputs)) return;
  task.fail(fmt::format(
      "compares the model's output with all of {}, and the loss cuts or shifts those, so the "
      "metrics would be wrong. Shift them in the data file instead, or leave the task out",
      quote(loss.input_names[outputs])));
}

}  // namespace

Plan read_loss_file(const Setting& table, const Plan& model) {
  const Setting keys = table.with_keys({"file", "task", "freeze"});
  Plan loss = read_plan(keys["file"]);
  if (const auto list = keys.find("freeze")) {
    std::vector<std::string> patterns;
    for (const Setting& pattern : list->list()) patterns.push_back(pattern.text());
    loss = in_context(list->label(), [&] { return loss.freeze(patterns); });
  }
  loss = detail::with_frozen_as_constants(loss);
  refuse_own_parameters(keys, loss, model);
  loss = in_context(keys.label() + " does not fit the model", [&] {
    Plan ordered = with_outputs_first(loss, model.outputs());
    detail::check_loss_fits(model.data(), ordered.data());
    return ordered;
  });
  if (const auto task = keys.find("task")) check_task(*task, loss.data(), model.outputs().size());
  return loss;
}

Task read_loss_file_task(const Setting& table) {
  const auto task = table.find("task");
  return task ? task->choose(task_names).task : Task::other;
}

}  // namespace weft::job
