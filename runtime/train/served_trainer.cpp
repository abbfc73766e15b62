#include "runtime/train/served_trainer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/compiled_plan.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/cell.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {

struct ServedTrainer::Passes {
  /// Takes the inputs, the weights, the constants and a random key. Gives the plan's outputs, and
  /// then the values that are saved for backward.
  Executable forward;
  /// Takes the saved values and the output's gradient. Gives the weights' gradients, and then the
  /// input's.
  Executable backward;
  Spec output;
  std::size_t output_count = 0;  ///< In training, the buffers' new values are outputs too.
  bool has_input_gradient = false;

  std::size_t size() const { return forward.size() + backward.size(); }
};

namespace {

/// Runs an executable on tensors. It must be compiled for the back end that holds this process's
/// tensors at `place`.
std::vector<Tensor> run_on_tensors(Executable& executable, const std::vector<Tensor>& inputs,
                                   const Place& place) {
  std::vector<const Array*> arrays;
  arrays.reserve(inputs.size());
  for (const Tensor& input : inputs) arrays.push_back(&input.cell()->value->array);
  std::vector<Tensor> outputs;
  for (Array& output : executable.run(arrays)) {
    outputs.push_back(handle_to(std::make_shared<const Value>(std::move(output), place)));
  }
  return outputs;
}

/// Each trained parameter, and after it its optimiser's state.
std::vector<Tensor*> updated_values(ServedTrainer::NextWeights& model) {
  std::vector<Tensor*> values;
  for (auto& [position, state] : model.states) {
    values.push_back(&model.weights[position]);
    for (Tensor& part : state.optimizer) values.push_back(&part);
  }
  return values;
}

bool is_finite(const Tensor& tensor) {
  return all_finite(fetch(tensor));
}

}  // namespace

ServedTrainer::ServedTrainer(Plan plan, bool trains, Device device)
    : plan_(std::move(plan)), place_(device) {
  const Untracked untracked;
  const PlanData& data = plan_.data();
  if (data.input_names.empty() || data.input_names.size() > 2 || data.output_count() != 1) {
    throw Error("the plan must have one output, and one input or an input and labels");
  }
  for (const auto& entry : data.weights) {
    if (trains && entry.role == Leaf::Role::parameter) trainable_.push_back(weights_.size());
    weights_.push_back(entry.value.memory ? wrap(entry.value).to(place_) : Tensor());
  }
  if (!trainable_.empty()) {
    if (const BackwardReport report = plan_.gradient_report(); !report.ok()) {
      throw Error("some parameters can get no gradient: " + to_string(report));
    }
  }
  for (const Array& constant : data.constants) constants_.push_back(wrap(constant).to(place_));
}

ServedTrainer::ServedTrainer(Plan plan, const std::optional<optim::Options>& optimizer,
                             Device device)
    : ServedTrainer(std::move(plan), optimizer.has_value(), device) {
  if (!optimizer) return;
  const Untracked untracked;
  check_options(*optimizer);
  optimizer_ = optimizer;
  for (const std::size_t i : trainable_) {
    states_[i].optimizer.assign(state_count(*optimizer), zeros_like(weights_[i]));
  }
}

ServedTrainer ServedTrainer::with_caller_parameters(Plan plan, Device device) {
  const PlanData& data = plan.data();
  const std::vector<bool> frozen = data.frozen();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    const auto& [name, role, value] = data.weights[i];
    const auto refuse = [&name = name](std::string_view cause) {
      throw Error(fmt::format("\"{}\" {}", printable(name), cause));
    };
    if (frozen[i]) {
      if (!value.memory) refuse("is frozen, and came without its value");
    } else if (role == Leaf::Role::buffer) {
      refuse("is a buffer that changes; freeze it, or have the site serve the model");
    } else if (value.spec.dtype != DType::float32) {
      refuse("is not float32");
    }
  }
  return {std::move(plan), true, device};
}

void ServedTrainer::seed(std::uint64_t seed, std::string_view name) {
  key_ = kernels::random_bits(seed, name.size(), 0);
  for (const char c : name) key_ = kernels::random_bits(key_, 0, static_cast<unsigned char>(c));
}

bool ServedTrainer::passes_gradient() const {
  bool passes = false;
  const auto attempt = [&](std::int64_t length) {
    std::vector<Spec> inputs;
    for (const Port& port : plan_.inputs())
      inputs.push_back(example_of({port.dtype, port.shape}, length));
    passes = compile_passes(inputs, true).has_input_gradient;
  };
  plan_.data().has_named_lengths() ? try_example_lengths(attempt) : attempt(0);
  return passes;
}

void ServedTrainer::set_parameters(const Array& parameters) {
  const Untracked untracked;
  const Weights values = parameters_in(wrap(parameters).to(place_), plan_);
  for (const std::size_t i : trainable_) weights_[i] = values.at(plan_.data().weights[i].name);
}

std::pair<Array, ServedTrainer::Kept> ServedTrainer::forward(std::span<const Array> given,
                                                             bool training) {
  const Untracked untracked;
  std::vector<Spec> specs;
  std::vector<Tensor> inputs;
  for (const Array& input : given) {
    specs.push_back(input.spec);
    inputs.push_back(wrap(input).to(place_));
  }
  const auto passes =
      passes_.get(training ? 1 : 0, specs, [&] { return compile_passes(specs, training); });
  inputs.insert(inputs.end(), weights_.begin(), weights_.end());
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  // Evaluation has its own counter, so that it does not change the dropout masks of training.
  std::int64_t& count = training ? calls_ : evaluations_;
  const std::uint64_t key =
      kernels::random_bits(key_, training ? 1 : 2, static_cast<std::uint64_t>(count));
  inputs.push_back(full({}, static_cast<std::int64_t>(key), DType::int64, place_));
  const std::vector<Tensor> results = run_on_tensors(passes->forward, inputs, place_);
  Array output = fetch(results[0]);

  const auto kept = results.begin() + static_cast<std::ptrdiff_t>(passes->output_count);
  if (training && optimizer_) {
    auto buffer = results.begin() + 1;
    if (!std::all_of(buffer, kept, is_finite)) throw Error("a buffer would not be finite");
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (plan_.data().weights[i].role == Leaf::Role::buffer) weights_[i] = *buffer++;
    }
  }
  ++count;
  return {output, {passes, {kept, results.end()}}};
}

ServedTrainer::Gradients ServedTrainer::backward(const Kept& kept, const Array& gradient) const {
  const Untracked untracked;
  std::vector<Tensor> inputs = kept.values;
  inputs.push_back(wrap(expect({gradient}, kept.passes->output).value()).to(place_));
  Gradients gradients{{}, run_on_tensors(kept.passes->backward, inputs, place_)};
  if (kept.passes->has_input_gradient) {
    gradients.input = fetch(gradients.weights.back());
    gradients.weights.pop_back();
  }
  if (!std::ranges::all_of(gradients.weights, is_finite)) {
    throw Error("a weight's gradient is not finite");
  }
  return gradients;
}

// Compiles the optimiser's step. Its inputs are updated_values(), the gradients, the learning rate
// and the step's number.
Executable ServedTrainer::compile_update() const {
  Recorder recorder;
  NextWeights model{weights_, states_};
  for (Tensor* value : updated_values(model)) *value = recorder.input(spec_of(*value));
  ParameterGradients gradients;
  for (const std::size_t i : trainable_) gradients[i] = recorder.input(spec_of(weights_[i]));
  const Tensor lr = recorder.input({DType::float64, {}});
  const Tensor step = recorder.input({DType::float64, {}});
  update_parameters({optimizer_.value()}, model.weights, model.states, gradients, lr, step);
  for (const Tensor* value : updated_values(model)) {
    recorder.program.outputs.push_back(recorder.id_of(*value));
  }
  return compile(std::move(recorder.program), home_backend(place_.device()), {.exact = true});
}

ServedTrainer::NextWeights ServedTrainer::compute_step(
    const std::vector<std::vector<Tensor>>& gradients) {
  const Untracked untracked;
  NextWeights stepped{weights_, states_};
  const std::vector<Tensor*> values = updated_values(stepped);
  std::vector<Tensor> inputs;
  inputs.reserve(values.size() + trainable_.size() + 2);
  for (const Tensor* value : values) inputs.push_back(*value);
  for (std::size_t i = 0; i < trainable_.size(); ++i) {
    Tensor& sum = inputs.emplace_back();
    for (const auto& call : gradients) sum = sum.defined() ? sum + call[i] : call[i];
  }
  inputs.push_back(full({}, learning_rate(optimizer_.value()), DType::float64, place_));
  inputs.push_back(full({}, steps_ + 1, DType::float64, place_));

  if (!update_) update_ = compile_update();
  const std::vector<Tensor> outputs = run_on_tensors(*update_, inputs, place_);
  for (std::size_t i = 0; i < values.size(); ++i) *values[i] = outputs[i];
  for (const auto& [position, state] : stepped.states) {
    if (!is_finite(stepped.weights[position])) throw Error("a step would make a weight not finite");
    if (!std::ranges::all_of(state.optimizer, is_finite)) {
      throw Error("a step would make the optimiser's state not finite");
    }
  }
  return stepped;
}

void ServedTrainer::take_step(NextWeights stepped) noexcept {
  weights_ = std::move(stepped.weights);
  states_ = std::move(stepped.states);
  ++steps_;
}

Weights ServedTrainer::weights() const {
  Weights weights;
  for (const auto& entry : plan_.data().weights) {
    weights.emplace(entry.name, wrap(fetch(weights_[weights.size()])));
  }
  return weights;
}

ServedTrainer::Progress ServedTrainer::progress() const {
  Progress progress{steps_, calls_};
  for (const auto& [position, state] : states_) {
    for (std::size_t k = 0; k < state.optimizer.size(); ++k) {
      progress.optimizer.emplace(state_name(position, k), wrap(fetch(state.optimizer[k])));
    }
  }
  return progress;
}

bool ServedTrainer::resume(const Progress& progress) {
  const Untracked untracked;
  calls_ = progress.calls;
  auto states = states_;
  std::size_t count = 0;
  for (auto& [position, state] : states) {
    for (std::size_t k = 0; k < state.optimizer.size(); ++k, ++count) {
      const auto saved = progress.optimizer.find(state_name(position, k));
      if (saved == progress.optimizer.end() ||
          spec_of(saved->second) != spec_of(state.optimizer[k])) {
        return false;
      }
      state.optimizer[k] = saved->second.to(place_);
    }
  }
  if (count != progress.optimizer.size()) return false;
  states_ = std::move(states);
  steps_ = progress.steps;
  return true;
}

std::string ServedTrainer::state_name(std::size_t position, std::size_t part) const {
  return fmt::format("{}/{}", state_names(optimizer_.value())[part],
                     plan_.data().weights[position].name);
}

ServedTrainer::Passes ServedTrainer::compile_passes(const std::vector<Spec>& inputs,
                                                    bool training) const {
  const PlanData& data = plan_.data();
  Program forward = specialize(data, training ? data.training : data.evaluation, inputs);
  const std::size_t output_count = forward.outputs.size();
  const Spec output = forward.specs[forward.outputs[0]];

  Program backward = forward;
  const Seed seed{forward.outputs[0], backward.add_value(output)};
  std::vector<Id> wanted;
  if (training) {
    for (const std::size_t i : trainable_) wanted.push_back(forward.inputs[inputs.size() + i]);
  }
  wanted.push_back(forward.inputs[0]);
  const auto gradients = differentiate(backward, {&seed, 1}, wanted);
  backward.outputs.clear();
  for (const std::optional<Id> gradient : gradients) {
    if (gradient) backward.outputs.push_back(*gradient);
  }
  auto& instructions = backward.instructions;
  instructions.erase(instructions.begin(), instructions.begin() + std::ssize(forward.instructions));

  std::set<Id> kept;
  for (const Instruction& instruction : instructions) {
    for (const Id id : instruction.inputs) {
      if (id < seed.gradient) kept.insert(id);
    }
  }
  forward.outputs.insert(forward.outputs.end(), kept.begin(), kept.end());
  backward.inputs.assign(kept.begin(), kept.end());
  backward.inputs.push_back(seed.gradient);

  kernels::Backend& backend = home_backend(place_.device());
  return {compile(std::move(forward), backend, {.exact = true}),
          compile(std::move(backward), backend, {.exact = true}), output, output_count,
          gradients.back().has_value()};
}

Tensor flatten_and_concat(const std::vector<Tensor>& tensors) {
  const Untracked untracked;
  std::vector<Tensor> flat;
  flat.reserve(tensors.size());
  for (const Tensor& tensor : tensors) flat.push_back(reshape(tensor, {tensor.numel()}));
  return flat.empty() ? zeros({0}) : cat(flat);
}

Weights parameters_in(const Tensor& flat, const Plan& plan) {
  const Untracked untracked;
  const auto is_parameter = [](const auto& entry) { return entry.role == Leaf::Role::parameter; };
  std::int64_t count = 0;
  for (const auto& entry : plan.data().weights) {
    if (is_parameter(entry)) count += entry.value.spec.count();
  }
  if (const Spec wanted{DType::float32, {count}}; spec_of(flat) != wanted) {
    throw Error(fmt::format("the parameters are {}, and the plan has {}", to_string(spec_of(flat)),
                            to_string(wanted)));
  }
  Weights parameters;
  std::int64_t first = 0;
  for (const auto& entry : plan.data().weights) {
    if (!is_parameter(entry)) continue;
    const Spec& spec = entry.value.spec;
    parameters.emplace(entry.name,
                       reshape(slice(flat, 0, first, first + spec.count()), spec.shape));
    first += spec.count();
  }
  return parameters;
}

}  // namespace weft::detail
