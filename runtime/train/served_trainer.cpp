#include "runtime/train/served_trainer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <weft/ops.hpp>

#include "kernels/philox.hpp"
#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {

struct ServedTrainer::Halves {
  /// From the inputs, the weights, a key and the constants to the plan's outputs and what is kept.
  Program forward;
  /// From what was kept and the output's gradient to the input's gradient, if any, and the
  /// weights'.
  Program backward;
  std::size_t output_count = 0;
  bool of_input = false;
};

namespace {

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
    states_.emplace_back(state_count(*optimizer), zeros_like(weights_[i]));
  }
}

ServedTrainer ServedTrainer::borrowing(Plan plan, Device device) {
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

bool ServedTrainer::passes_gradient() {
  std::vector<Spec> inputs;
  for (const Port& port : plan_.inputs()) inputs.push_back({port.dtype, port.shape.at(2)});
  return halves_for(inputs, true)->of_input;
}

void ServedTrainer::borrow(const Array& parameters) {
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
  const auto halves = halves_for(specs, training);
  inputs.insert(inputs.end(), weights_.begin(), weights_.end());
  // Evaluation counts apart, so that it does not change the masks of training.
  std::int64_t& count = training ? calls_ : evaluations_;
  const std::uint64_t key =
      kernels::random_bits(key_, training ? 1 : 2, static_cast<std::uint64_t>(count));
  inputs.push_back(full({}, static_cast<std::int64_t>(key), DType::int64, place_));
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  const std::vector<Tensor> results = replay(halves->forward, std::move(inputs), {}, place_);
  Array output = fetch(results[0]);

  const auto kept = results.begin() + static_cast<std::ptrdiff_t>(halves->output_count);
  if (training && optimizer_) {
    auto buffer = results.begin() + 1;
    if (!std::all_of(buffer, kept, is_finite)) throw Error("a buffer would not be finite");
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (plan_.data().weights[i].role == Leaf::Role::buffer) weights_[i] = *buffer++;
    }
  }
  ++count;
  return {output, {halves, {kept, results.end()}}};
}

ServedTrainer::Gradients ServedTrainer::backward(const Kept& kept, const Array& gradient) const {
  const Untracked untracked;
  const Program& program = kept.halves->backward;
  std::vector<Tensor> inputs = kept.values;
  inputs.push_back(
      wrap(expect({gradient}, program.specs[program.inputs.back()]).value()).to(place_));
  Gradients gradients{{}, replay(program, std::move(inputs), {}, place_)};
  if (kept.halves->of_input) {
    gradients.input = fetch(gradients.weights.back());
    gradients.weights.pop_back();
  }
  if (!std::ranges::all_of(gradients.weights, is_finite)) {
    throw Error("a weight's gradient is not finite");
  }
  return gradients;
}

ServedTrainer::Stepped ServedTrainer::compute_step(
    const std::vector<std::vector<Tensor>>& gradients) const {
  const Untracked untracked;
  const optim::Options& options = optimizer_.value();
  const Tensor lr = full({}, learning_rate(options), DType::float64, place_);
  const Tensor step = full({}, steps_ + 1, DType::float64, place_);
  Stepped stepped{weights_, states_};
  for (std::size_t i = 0; i < trainable_.size(); ++i) {
    Tensor sum;
    for (const auto& call : gradients) sum = sum.defined() ? sum + call[i] : call[i];
    Tensor& weight = stepped.weights[trainable_[i]];
    weight = apply_rule(options, weight, sum, stepped.states[i], lr, step);
    if (!is_finite(weight)) throw Error("a step would make a weight not finite");
    if (!std::ranges::all_of(stepped.states[i], is_finite)) {
      throw Error("a step would make the optimiser's state not finite");
    }
  }
  return stepped;
}

void ServedTrainer::take_step(Stepped stepped) noexcept {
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
  for (std::size_t i = 0; i < states_.size(); ++i) {
    for (std::size_t k = 0; k < states_[i].size(); ++k) {
      progress.optimizer.emplace(state_name(i, k), wrap(fetch(states_[i][k])));
    }
  }
  return progress;
}

bool ServedTrainer::resume(const Progress& progress) {
  const Untracked untracked;
  calls_ = progress.calls;
  auto states = states_;
  std::size_t count = 0;
  for (std::size_t i = 0; i < states.size(); ++i) {
    for (std::size_t k = 0; k < states[i].size(); ++k, ++count) {
      const auto saved = progress.optimizer.find(state_name(i, k));
      if (saved == progress.optimizer.end() || spec_of(saved->second) != spec_of(states[i][k])) {
        return false;
      }
      states[i][k] = saved->second.to(place_);
    }
  }
  if (count != progress.optimizer.size()) return false;
  states_ = std::move(states);
  steps_ = progress.steps;
  return true;
}

std::string ServedTrainer::state_name(std::size_t parameter, std::size_t part) const {
  return fmt::format("{}/{}", state_names(optimizer_.value())[part],
                     plan_.data().weights[trainable_[parameter]].name);
}

std::shared_ptr<const ServedTrainer::Halves> ServedTrainer::halves_for(
    const std::vector<Spec>& inputs, bool training) {
  std::pair key(std::string(), training);
  for (const Spec& input : inputs) key.first += to_string(input);
  if (const auto known = halves_.find(key); known != halves_.end()) return known->second;

  const Untracked untracked;
  const PlanData& data = plan_.data();
  Halves halves;
  Program& forward = halves.forward;
  {
    Recorder recorder;
    std::vector<Tensor> given;
    given.reserve(inputs.size());
    for (const Spec& input : inputs) given.push_back(recorder.input(input));
    Weights symbols;
    for (const auto& entry : data.weights) symbols[entry.name] = recorder.input(entry.value.spec);
    const Tensor random_key = recorder.input(key_spec);
    const auto weight = [&](const PlanData::Weight& entry) { return symbols.at(entry.name); };
    const auto constant = [&](const Array& array) { return recorder.input(array.spec); };
    const Program& mode = training ? data.training : data.evaluation;
    for (const Tensor& output : invoke(data, mode, given, weight, constant, random_key)) {
      recorder.program.outputs.push_back(recorder.id_of(output));
    }
    forward = std::move(recorder.program);
  }
  halves.output_count = forward.outputs.size();

  Program& backward = halves.backward = forward;
  const Seed seed{forward.outputs[0], backward.add_value(forward.specs[forward.outputs[0]])};
  std::vector<Id> wanted;
  if (training) {
    for (const std::size_t i : trainable_) wanted.push_back(forward.inputs[inputs.size() + i]);
  }
  wanted.push_back(forward.inputs[0]);
  const auto gradients = differentiate(backward, {&seed, 1}, wanted);
  halves.of_input = gradients.back().has_value();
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

  // Callers choose the batch size, so they must not choose how many of these there are.
  constexpr std::size_t most = 16;
  if (halves_.size() == most) halves_.clear();
  return halves_[key] = std::make_shared<const Halves>(std::move(halves));
}

Tensor end_to_end(const std::vector<Tensor>& tensors) {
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
