#include "runtime/parallel/joined_program.hpp"

#include <fmt/core.h>

#include <set>
#include <weft/ops.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/train/loss_denominator.hpp"
#include "runtime/transforms/decompose.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {
namespace {

/// The specs of the model's inputs and of the labels, in one set of free lengths.
std::vector<Spec> joined_ports(const PlanData& model, const PlanData& loss) {
  // A loss may fix a length that the model leaves free.
  Lengths fixed;
  for (std::size_t i = 0; i < model.output_count(); ++i) {
    bind_lengths(model.output(i).shape, loss.input(i).shape, fixed);
  }
  std::erase_if(fixed, [](const auto& entry) { return !entry.second.is_fixed(); });
  std::vector<Spec> ports;
  ports.reserve(model.input_names.size() + loss.input_names.size());
  for (std::size_t i = 0; i < model.input_names.size(); ++i) {
    ports.push_back({model.input(i).dtype, substitute(model.input(i).shape, fixed)});
  }

  Lengths of_loss;
  for (std::size_t i = 0; i < model.output_count(); ++i) {
    bind_lengths(loss.input(i).shape, substitute(model.output(i).shape, fixed), of_loss);
  }
  for (std::size_t i = model.output_count(); i < loss.input_names.size(); ++i) {
    // A length that only the labels have must not take the value of the model's of that name.
    std::set<std::string> names;
    collect_names(loss.input(i).shape, names);
    for (const std::string& name : names) {
      of_loss.try_emplace(name, free_length(fmt::format("label_length_{}", of_loss.size())));
    }
    ports.push_back({loss.input(i).dtype, substitute(loss.input(i).shape, of_loss)});
  }
  return ports;
}

Program join_mode(const PlanData& model, const PlanData& loss, const JoinedPrograms& joined,
                  bool is_training) {
  const Override clean(context(), Context());
  const Untracked untracked;
  PlanRecorder recorder;
  std::vector<Tensor> inputs;
  for (const Spec& port : joined_ports(model, loss)) inputs.push_back(recorder.input(port));
  for (const auto& weight : model.weights) inputs.push_back(recorder.input(weight.value.spec));
  for (const PlanData* plan : {&model, &loss}) {
    for (const Array& constant : plan->constants) inputs.push_back(recorder.input(constant.spec));
  }
  const Tensor key = recorder.input(key_spec);

  const auto weight = [&](const PlanData::Weight& entry) {
    return inputs[joined.inputs.first_weight() + model.find(entry.name).value()];
  };
  std::size_t next_constant = joined.inputs.first_constant();
  const auto constant = [&](const Array& /*value*/) { return inputs[next_constant++]; };
  const auto labels = inputs.begin() + std::ssize(model.input_names);
  const std::vector<Tensor> outputs = invoke(model, is_training ? model.training : model.evaluation,
                                             {inputs.begin(), labels}, weight, constant, key);

  const auto count = static_cast<std::ptrdiff_t>(model.output_count());
  std::vector<Tensor> results(outputs.begin(), outputs.begin() + count);
  results.insert(results.end(), labels, labels + std::ssize(loss.input_names) - count);
  if (is_training) {
    results = invoke(loss, loss.training, results, weight, constant, key + 1);
    auto buffer = outputs.begin() + count;
    for (std::size_t i = 0; i < model.weights.size(); ++i) {
      if (model.weights[i].role != Leaf::Role::buffer) continue;
      if (std::ranges::binary_search(joined.buffers, i)) results.push_back(*buffer);
      ++buffer;
    }
  } else {
    for (const auto& entry : loss.weights) results.push_back(weight(entry));
  }
  for (const Tensor& result : results) recorder.program.outputs.push_back(recorder.id_of(result));
  return compact(std::move(recorder.program));
}

}  // namespace

JoinedPrograms join_model_and_loss(const TrainingConfig& config) {
  const PlanData& model = config.model.data();
  const Plan fraction = with_denominator(config.loss, model.output_count());
  const PlanData& loss = fraction.data();
  JoinedPrograms joined{{model.input_names.size() + loss.input_names.size() - model.output_count(),
                         model.weights.size(), model.constants.size() + loss.constants.size()}};
  const std::vector<bool> frozen = model.frozen();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (model.weights[i].role == Leaf::Role::buffer && !frozen[i]) joined.buffers.push_back(i);
  }
  joined.training = join_mode(model, loss, joined, true);
  joined.evaluation = join_mode(model, loss, joined, false);
  return joined;
}

std::vector<bool> values_from_parameters(const Program& program, const JoinedInputs& inputs,
                                         const PlanData& model) {
  std::vector<Id> parameters;
  for (std::size_t i = 0; i < model.weights.size(); ++i) {
    if (model.weights[i].role != Leaf::Role::parameter) continue;
    parameters.push_back(program.inputs[inputs.first_weight() + i]);
  }
  return values_needing_gradient(program, parameters);
}

}  // namespace weft::detail
