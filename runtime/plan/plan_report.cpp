// The gradient report of a plan, which is made without computing anything.

#include <weft/ops.hpp>
#include "runtime/autograd/gradient_report.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::detail {
namespace {

// Runs the plans on symbolic tensors, and builds the gradient report from the resulting autograd
// graph. `length` is the example value for named lengths.
BackwardReport analyze_at(const PlanData& model, const PlanData* loss, std::int64_t length) {
  const Override clean(context(), Context());
  const Override log(UsageLog::current(), std::make_shared<UsageLog>());
  Recorder recorder;
  const auto constant = [&](const Array& array) { return recorder.input(array.spec); };
  const auto whole = model.training.instructions.empty()
                         ? std::make_shared<const Source>(Source{"plan"})
                         : model.training.instructions.back().source;
  const auto model_call = std::make_shared<const Source>(Source{whole->file, whole->line});

  Weights weights;
  ModuleWeights module_weights;
  for (const auto& [name, role, value] : model.weights) {
    const Tensor symbol = recorder.input(value.spec);
    Tensor& tensor = weights[name];
    tensor = role == Leaf::Role::buffer ? buffer(name, symbol) : frozen_parameter(name, symbol);
    tensor.cell()->leaf->role = role;
    module_weights.cells.emplace_back(tensor.cell());
  }
  UsageLog::current()->note_module(module_weights, model_call);
  const auto weight = [&](const PlanData::Weight& entry) { return weights.at(entry.name); };

  // A loss may fix a length that the model leaves free.
  Lengths lengths;
  for (std::size_t i = 0; loss != nullptr && i < model.output_count(); ++i) {
    bind_lengths(model.output(i).shape, loss->input(i).shape, lengths);
  }
  std::erase_if(lengths, [](const auto& entry) { return !entry.second.is_fixed(); });

  std::vector<Tensor> roots;
  roots.reserve(model.input_names.size());
  for (std::size_t i = 0; i < model.input_names.size(); ++i) {
    roots.push_back(recorder.input(example_of(model.input(i), length, lengths)));
  }
  const Tensor key = recorder.input(key_spec);
  roots = invoke(model, model.training, roots, weight, constant, key);
  roots.resize(model.output_count());
  if (loss != nullptr) {
    lengths.clear();
    for (std::size_t i = 0; i < roots.size(); ++i) {
      bind_lengths(loss->input(i).shape, roots[i].shape(), lengths);
    }
    while (roots.size() < loss->input_names.size()) {
      roots.push_back(recorder.input(example_of(loss->input(roots.size()), length, lengths)));
    }
    roots = invoke(*loss, loss->training, roots, weight, constant, key);
    roots.resize(1);
  }
  const Walk reached = walk(roots);
  return GradientReportBuilder(reached, roots, {}).report();
}

}  // namespace

BackwardReport analyze(const PlanData& model, const PlanData* loss) {
  if (!model.has_named_lengths() && (loss == nullptr || !loss->has_named_lengths())) {
    return analyze_at(model, loss, 0);
  }
  BackwardReport report;
  try_example_lengths([&](std::int64_t length) { report = analyze_at(model, loss, length); });
  return report;
}

}  // namespace weft::detail
