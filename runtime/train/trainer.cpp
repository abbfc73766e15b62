#include "runtime/train/trainer.hpp"

#include <algorithm>

#include "runtime/optim/rule.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/tensor/access.hpp"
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
                            const RoundSettings& settings) {
  const Untracked untracked;
  const Feed feed = check(rows);
  layout_.check(weights);
  if (rows.size() == 0) return {std::move(weights)};

  const FaultBarrier barrier(*backend_);
  TrainingResult result;
  GradientSource::ActiveRound round{rows, feed, settings, runner_, result};
  const auto [steps, totals] = source_->begin_round(round);
  runner_.begin_round(std::move(weights), settings.drifts, totals);

  const StepRunner::Record record = [&](RecordedStep& step) {
    const Tensor number = take_last(step.fresh);
    const Tensor lr = take_last(step.fresh);
    const ParameterGradients gradients = source_->record_gradients(round, step);
    update_parameters({config_.optimizer, config_.clipping, correction_.proximal},
                      step.state.weights, step.state.parameters, gradients, lr, number);
  };
  for (std::int64_t step = 0; step < steps; ++step) {
    const double time = std::max(static_cast<double>(settings.round.number) - 1, 0.0) +
                        static_cast<double>(step) / static_cast<double>(steps);
    const double lr = config_.lr_schedule.at(learning_rate(config_.optimizer), time);
    std::vector<Array> inputs = source_->next_inputs(round, step);
    inputs.push_back(scalar_array(lr));
    inputs.push_back(scalar_array(static_cast<double>(step + 1)));
    runner_.run(GradientSource::update_step, inputs, record);
    result.rate_sum += lr;
    if (settings.progress) settings.progress(step + 1, steps);
  }
  source_->end_round(round);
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
