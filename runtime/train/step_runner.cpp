#include "runtime/train/step_runner.hpp"

#include <utility>
#include <weft/ops.hpp>

#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/forward_passes.hpp"

namespace weft::detail {

std::vector<Tensor> RecordedStep::run(const PlanData& plan, std::size_t first_constant,
                                      std::vector<Tensor> inputs, const Tensor& key) const {
  const auto weight = [&](const PlanData::Weight& entry) {
    const auto own =
        std::ranges::lower_bound(model_.weights, entry.name, {}, &PlanData::Weight::name);
    return state.weights[own - model_.weights.begin()];
  };
  const auto constant = [&](const Array& /*value*/) { return constants[first_constant++]; };
  return invoke(plan, plan.training, std::move(inputs), weight, constant, key);
}

std::vector<Tensor> RecordedStep::run_model(std::vector<Tensor> inputs, const Tensor& key) {
  std::vector<Tensor> outputs = run(model_, 0, std::move(inputs), key);
  std::size_t next = model_.output_count();
  for (std::size_t i = 0; i < model_.weights.size(); ++i) {
    if (model_.weights[i].role == Leaf::Role::buffer) state.weights[i] = outputs[next++];
  }
  outputs.resize(model_.output_count());
  return outputs;
}

std::vector<Tensor> RecordedStep::run_loss(const Plan& loss, std::vector<Tensor> inputs,
                                           const Tensor& key) const {
  return run(loss.data(), model_.constants.size(), std::move(inputs), key);
}

ParameterGradients RecordedStep::gradients_of(const Tensor& loss) {
  optimize_forward(recorder_.program);
  const Seed seed{recorder_.id_of(loss), recorder_.id_of(ones_like(loss))};
  std::vector<Id> wanted;
  for (const auto& [position, own] : state.parameters) {
    wanted.push_back(recorder_.id_of(state.weights[position]));
  }
  const auto found = differentiate(recorder_.program, {&seed, 1}, wanted);
  ParameterGradients gradients;
  auto next = found.begin();
  for (const auto& [position, own] : state.parameters) {
    if (const std::optional<Id> id = *next++) gradients.emplace(position, recorder_.symbol(*id));
  }
  return gradients;
}

StepRunner::StepRunner(const TrainingConfig& config, const GradientCorrection& correction,
                       kernels::Backend& backend)
    : config_(config),
      correction_(correction),
      backend_(backend),
      frozen_(config.model.data().frozen()),
      buffers_(backend) {
  for (std::size_t i = 0; i < frozen_.size(); ++i) {
    if (!frozen_[i]) continue;
    const auto& [name, role, value] = config.model.data().weights[i];
    if (!value.memory) {
      throw Error("the frozen weight \"" + printable(name) + "\" came without its value");
    }
    fixed_.push_back(upload(value, backend));
  }
  for (const Plan* plan : {&config.model, &config.loss}) {
    for (const Array& constant : plan->data().constants)
      fixed_.push_back(upload(constant, backend));
  }
  dataset_start_ = fixed_.size();
}

void StepRunner::keep_dataset(std::span<const Array> arrays) {
  fixed_.resize(dataset_start_);
  for (const Array& array : arrays) fixed_.push_back(upload(array, backend_));
}

TrainingState StepRunner::make_state(const std::function<Tensor(const Spec&)>& make) const {
  const auto& weights = config_.model.data().weights;
  TrainingState state{std::vector<Tensor>(weights.size())};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!frozen_[i]) state.weights[i] = make(weights[i].value.spec);
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto& [name, role, value] = weights[i];
    if (role != Leaf::Role::parameter) continue;
    ParameterState& own = state.parameters[i];
    while (own.optimizer.size() < state_count(config_.optimizer)) {
      own.optimizer.push_back(make(value.spec));
    }
    if (missed_steps_.contains(i)) own.missed_steps = missed_steps_.at(i);
    if (correction_.exempt.contains(name)) continue;
    if (correction_.proximal > 0) own.anchor = make(value.spec);
    if (correction_.drifts) own.drift = make(value.spec);
  }
  for (const Spec& spec : totals_) state.totals.push_back(make(spec));
  return state;
}

std::vector<Tensor> StepRunner::flatten(const TrainingState& state) const {
  std::vector<Tensor> all;
  for (std::size_t i = 0; i < frozen_.size(); ++i) {
    if (!frozen_[i]) all.push_back(state.weights[i]);
  }
  for (const auto& [position, own] : state.parameters) {
    all.insert(all.end(), own.optimizer.begin(), own.optimizer.end());
    if (own.anchor.defined()) all.push_back(own.anchor);
    if (own.drift.defined()) all.push_back(own.drift);
  }
  all.insert(all.end(), state.totals.begin(), state.totals.end());
  return all;
}

void StepRunner::begin_round(std::vector<Array> weights, std::span<const Array> drifts,
                             std::vector<Spec> totals, ParameterStates resumed) {
  std::map<std::size_t, std::int64_t> missed;
  for (const auto& [position, own] : resumed) {
    if (own.missed_steps != 0) missed.emplace(position, own.missed_steps);
  }
  if (missed != missed_steps_ || totals != totals_) steps_ = ShapeCache<Executable>();
  missed_steps_ = std::move(missed);
  totals_ = std::move(totals);

  std::vector<Array> arrays;
  {
    auto weight = weights.begin();
    TrainingState first = make_state([&](const Spec& spec) {
      return weight != weights.end() ? wrap(std::move(*weight++)) : zeros(spec.shape, spec.dtype);
    });
    auto drift = drifts.begin();
    for (auto& [position, own] : first.parameters) {
      if (auto given = resumed.extract(position); given && !given.mapped().optimizer.empty()) {
        own.optimizer = std::move(given.mapped().optimizer);
      }
      if (own.anchor.defined()) own.anchor = first.weights[position];
      if (own.drift.defined()) own.drift = wrap(*drift++);
    }
    for (const Tensor& value : flatten(first)) arrays.push_back(fetch(value));
  }
  // The tensors above have been destroyed, so only arrays that the caller still holds are copied.
  buffers_.set_state(std::move(arrays));
}

Executable StepRunner::compile_step(std::span<const Array> fresh, const Record& record) const {
  RecordedStep step(config_.model);
  Recorder& recorder = step.recorder_;
  recorder.is_training_step = true;
  step.state = make_state([&](const Spec& spec) { return recorder.input(spec); });
  for (const Array& array : fresh) step.fresh.push_back(recorder.input(array.spec));
  std::size_t next = 0;
  const auto next_fixed = [&] { return recorder.input(fixed_[next++].spec); };
  for (std::size_t i = 0; i < frozen_.size(); ++i) {
    if (frozen_[i]) step.state.weights[i] = next_fixed();
  }
  while (next < dataset_start_) step.constants.push_back(next_fixed());
  while (next < fixed_.size()) step.dataset.push_back(next_fixed());

  record(step);
  std::vector<Id>& outputs = recorder.program.outputs;
  for (const Tensor& value : flatten(step.state)) outputs.push_back(recorder.id_of(value));
  const CompileOptions options{.updated = outputs.size(), .precision = config_.precision};
  return compile(compact(std::move(recorder.program)), backend_, options);
}

void StepRunner::run(int kind, std::span<const Array> fresh, const Record& record) {
  std::vector<Spec> specs;
  specs.reserve(fresh.size() + fixed_.size() - dataset_start_);
  for (const Array& array : fresh) specs.push_back(array.spec);
  for (const Array& array : std::span(fixed_).subspan(dataset_start_)) specs.push_back(array.spec);
  const auto step = steps_.get(kind, std::move(specs), [&] { return compile_step(fresh, record); });
  buffers_.run(*step, fresh, fixed_);
}

Array StepRunner::total(std::size_t position) const {
  return buffers_.read(buffers_.state_size() - totals_.size() + position);
}

ParameterStates StepRunner::parameter_states() const {
  std::size_t next = 0;
  return make_state([&](const Spec& /*spec*/) { return wrap(buffers_.read(next++)); }).parameters;
}

std::vector<Array> StepRunner::end_round() {
  std::vector<Array> weights;
  for (const bool is_frozen : frozen_) {
    if (!is_frozen) weights.push_back(buffers_.read(weights.size()));
  }
  buffers_.release_state();
  return weights;
}

}  // namespace weft::detail
