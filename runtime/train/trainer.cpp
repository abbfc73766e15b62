#include "runtime/train/trainer.hpp"

#include <algorithm>

#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/batch_order.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/fault_barrier.hpp"
#include "runtime/train/minibatch_gradients.hpp"

namespace weft {
namespace detail {
namespace {

TrainingConfig checked_config(TrainingConfig config) {
  config.check();
  return config;
}

/// Removes the last of the tensors, and returns it.
Tensor take_last(std::vector<Tensor>& tensors) {
  Tensor last = tensors.back();
  tensors.pop_back();
  return last;
}

/// The optimiser's state of the parameters that a config trains.
struct OptimizerProgress {
  ParameterStates parameters;
  std::int64_t steps = 0;  ///< The most that any of them has taken.
};

std::string state_entry(std::string_view kind, const std::string& parameter) {
  return std::string(kind) + "/" + parameter;
}

/// Moves the state of the config's parameters out of `saved`. A parameter starts afresh unless all
/// its state is there, as when another kind of optimiser saved it.
OptimizerProgress take_progress(const TrainingConfig& config, Weights& saved) {
  const auto& weights = config.model.data().weights;
  OptimizerProgress progress;
  std::map<std::size_t, std::int64_t> steps;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto& [name, role, value] = weights[i];
    if (role != Leaf::Role::parameter) continue;
    std::vector<Tensor>& own = progress.parameters[i].optimizer;
    for (const std::string_view kind : state_names(config.optimizer)) {
      const auto entry = saved.extract(state_entry(kind, name));
      if (entry && spec_of(entry.mapped()) == value.spec) own.push_back(entry.mapped());
    }
    const auto count = saved.extract(state_entry("steps", name));
    const bool is_whole = count && own.size() == state_count(config.optimizer);
    if (!is_whole) own.clear();
    steps[i] = is_whole ? count.mapped().item<std::int64_t>() : 0;
    progress.steps = std::max(progress.steps, steps[i]);
  }
  for (auto& [position, own] : progress.parameters) {
    own.missed_steps = progress.steps - steps[position];
  }
  return progress;
}

void put_progress(const TrainingConfig& config, const OptimizerProgress& progress, Weights& saved) {
  const std::vector<std::string_view> kinds = state_names(config.optimizer);
  for (const auto& [position, own] : progress.parameters) {
    const std::string& name = config.model.data().weights[position].name;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      saved.emplace(state_entry(kinds[i], name), own.optimizer[i]);
    }
    saved.emplace(state_entry("steps", name),
                  wrap(scalar_array(progress.steps - own.missed_steps)));
  }
}

}  // namespace

Trainer::Trainer(TrainingConfig config, std::shared_ptr<kernels::Backend> backend,
                 GradientCorrection correction, std::optional<double> dp_clip)
    : config_(checked_config(std::move(config))),
      correction_(std::move(correction)),
      is_private_(dp_clip.has_value()),
      backend_(std::move(backend)),
      layout_(trained_layout(config_.model.data())),
      source_(dp_clip ? private_gradients(config_, *dp_clip) : minibatch_gradients(config_)),
      runner_(config_, correction_, *backend_) {}

Feed Trainer::check(const RowSource& rows) const {
  if (is_private_ && rows.shapes() != RowShapes::fixed) {
    throw Error(
        "under differential privacy all rows must have one shape, since a row's gradient must not "
        "depend on the lengths of the others in its batch; pad them all to one length");
  }
  return {config_.model, config_.loss, rows.stored()};
}

TrainingResult Trainer::run(const RowSource& rows, std::vector<Array> weights,
                            const RoundSettings& settings, std::optional<Weights> optimizer_state) {
  const Untracked untracked;
  const Feed feed = check(rows);
  layout_.check(weights);
  if (rows.size() == 0) return {std::move(weights)};

  const FaultBarrier barrier(*backend_);
  TrainingResult result;
  GradientSource::ActiveRound round{rows, feed, settings, runner_, result, weights};
  const auto [steps, totals] = source_->begin_round(round);
  auto [resumed, steps_before] =
      optimizer_state ? take_progress(config_, *optimizer_state) : OptimizerProgress();
  runner_.begin_round(std::move(weights), settings.drifts, totals, std::move(resumed));

  const StepRunner::Record record = [&](RecordedStep& step) {
    const Tensor number = take_last(step.fresh);
    const Tensor lr = take_last(step.fresh);
    const ParameterGradients gradients = source_->record_gradients(round, step);
    update_parameters({config_.optimizer, config_.clipping, correction_.proximal},
                      step.state.weights, step.state.parameters, gradients, lr, number);
  };
  for (std::int64_t step = 0; step < steps; ++step) {
    const double time = schedule_time(settings.round, step, steps);
    const double lr = config_.lr_schedule.at(learning_rate(config_.optimizer), time);
    std::vector<Array> inputs = source_->next_inputs(round, step);
    inputs.push_back(scalar_array(lr));
    inputs.push_back(scalar_array(static_cast<double>(steps_before + step + 1)));
    runner_.run(GradientSource::update_step, inputs, record);
    result.rate_sum += lr;
    if (settings.progress) settings.progress(step + 1, steps);
  }
  source_->end_round(round);
  if (optimizer_state) {
    result.optimizer_state = std::move(*optimizer_state);
    put_progress(config_, {runner_.parameter_states(), steps_before + steps},
                 result.optimizer_state);
  }
  result.weights = runner_.end_round();
  return result;
}

}  // namespace detail

Update train(const TrainingConfig& config, const Dataset& rows, const Weights& weights,
             const Round& round, const std::string& site, Device device) {
  return train(config, RowSource(rows), weights, round, site, device);
}

Update train(const TrainingConfig& config, const RowSource& rows, const Weights& weights,
             const Round& round, const std::string& site, Device device) {
  TrainingConfig own = config;
  own.model = config.model.with_weights(weights);
  const auto result = detail::Trainer(own, kernels::open_backend(device))
                          .run(rows, detail::trained_values(own.model), {round, site});
  return {detail::with_trained_values(own.model, result.weights).weights(), rows.size(),
          result.samples, result.loss, result.loss_weight};
}

}  // namespace weft
