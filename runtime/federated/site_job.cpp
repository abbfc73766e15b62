#include "runtime/federated/site_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <weft/ops.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/privacy/fixed_point.hpp"
#include "runtime/privacy/secure_sum_encoding.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/planned_memory.hpp"

namespace weft::detail {
namespace {

/// The key under which the site stores a job's state. It is a hash, so no peer can choose it, and a
/// job with another dataset or model cannot read that state.
std::string key_of(const TrainingConfig& config, const Method& method) {
  std::string text;
  for (const std::string& part :
       {method.job, config.dataset, config.model.fingerprint(), config.loss.fingerprint()}) {
    text += fmt::format("{}:{}", part.size(), part);
  }
  // A job with differential privacy must not continue from state that was learnt without noise.
  if (method.privacy) text += "private";
  return sha256_hex(std::as_bytes(std::span(text))).substr(0, 32);
}

GradientCorrection correction_of(const Method& method) {
  return {method.proximal, method.controls, {method.personal.begin(), method.personal.end()}};
}

std::optional<double> dp_clip_of(const Method& method) {
  return method.privacy ? std::optional(method.privacy->clip) : std::nullopt;
}

Tensor entry_or_zeros(const Weights& state, const std::string& name, const Spec& spec) {
  const auto found = state.find(name);
  return found != state.end() ? found->second : zeros(spec.shape, spec.dtype);
}

constexpr std::string_view optimizer_prefix = "optimizer/";

/// Moves the optimiser's entries out of a site's state, and drops their prefix.
Weights take_optimizer_state(Weights& state) {
  Weights taken;
  for (auto entry = state.lower_bound(std::string(optimizer_prefix));
       entry != state.end() && entry->first.starts_with(optimizer_prefix);
       entry = state.erase(entry)) {
    taken.emplace(entry->first.substr(optimizer_prefix.size()), entry->second);
  }
  return taken;
}

/// Runs `call`, which uses the site's own files. File names are for the owner alone, so an error is
/// logged in full and replaced by a generic one. OverBudget passes through.
template <class Call>
auto on_own_files(const std::string& site, std::string_view what, const Call& call) {
  try {
    return call();
  } catch (const OverBudget&) {
    throw;
  } catch (const std::exception& error) {
    log(LogLevel::error, fmt::format("{}: {}", site, error.what()));
    throw Error(fmt::format("it cannot {}; its log has the cause", what));
  }
}

}  // namespace

SiteJob::SiteJob(std::string site, TrainingConfig config, Method method,
                 std::shared_ptr<kernels::Backend> backend, const Compressors& compressors,
                 SiteStateStore& site_states, std::optional<Ledger> ledger)
    : site_(std::move(site)),
      config_(std::move(config)),
      method_(std::move(method)),
      backend_(std::move(backend)),
      layout_(trained_layout(config_.model.data())),
      weight_kinds_(weight_kinds(config_.model, method_)),
      compressor_(find_compressor(method_, compressors)),
      site_states_(site_states),
      key_(keeps_state() ? key_of(config_, method_) : ""),
      ledger_(std::move(ledger)) {
  make_trainer(config_);
  if (ledger_ && !method_.privacy)
    throw Error("a dataset with a budget is only trained on privately");
}

// The old trainer is destroyed first, so a GPU never holds the frozen weights twice.
void SiteJob::make_trainer(TrainingConfig config) {
  trainer_.emplace(std::move(config), backend_, correction_of(method_), dp_clip_of(method_));
}

void SiteJob::check(const RowSource& rows) {
  if (!trainer_) make_trainer(config_);
  trainer_.value().check(rows).try_lengths();
  if (method_.secure_aggregation) FixedPoint::check(rows.size());
  // Check for room here, before a round has cost time and privacy budget.
  if (keeps_state()) {
    on_own_files(site_, "save its state of the job", [&] { site_states_.check_room_for(key_); });
  }
  if (!method_.privacy || rows.size() == 0) return;
  Spending cost = spending(rows.size());
  cost.steps = Dim(cost.steps) * std::max<std::int64_t>(std::exchange(method_.rounds_ahead, 0), 1);
  if (ledger_) on_own_files(site_, "keep its privacy ledger", [&] { ledger_->check(cost); });
}

std::size_t SiteJob::gpu_bytes(const RowSource& rows, const std::optional<RowSource>& held) const {
  return planned_gpu_bytes(config_, *backend_, correction_of(method_), dp_clip_of(method_), rows,
                           held);
}

const Spending& SiteJob::spending(std::int64_t rows) {
  if (!spendings_.contains(rows)) {
    spendings_.emplace(
        rows, spending_for(*method_.privacy, config().schedule, rows, method_.private_rounds));
  }
  return spendings_.at(rows);
}

TrainingResult SiteJob::train_unfixed(const RowSource& rows, std::vector<Array> weights,
                                      const RoundSettings& settings,
                                      std::optional<Weights> optimizer_state) {
  std::set<std::string> fixed;
  for (std::size_t i = 0; i < weight_kinds_.size(); ++i) {
    if (weight_kinds_[i] == WeightKind::fixed) fixed.insert(layout_.names[i]);
  }
  if (fixed.empty()) {
    return trainer_.value().run(rows, std::move(weights), settings, std::move(optimizer_state));
  }

  TrainingConfig of_round = config_;
  of_round.model = freeze_weights(with_trained_values(config_.model, weights).data(), fixed);
  make_trainer(of_round);
  TrainingResult result = trainer_.value().run(rows, trained_values(of_round.model), settings,
                                               std::move(optimizer_state));
  auto trained = result.weights.begin();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weight_kinds_[i] != WeightKind::fixed) weights[i] = std::move(*trained++);
  }
  result.weights = std::move(weights);
  return result;
}

TrainingResult SiteJob::train(const RowSource& rows, std::vector<Array> weights,
                              RoundSettings settings, std::optional<Weights> optimizer_state) {
  settings.site = site_;
  if (!method_.privacy) {
    return train_unfixed(rows, std::move(weights), settings, std::move(optimizer_state));
  }
  if (rows.size() == 0) return {std::move(weights)};
  const Spending& cost = settings.spending = spending(rows.size());
  PrivacyAccountant so_far;
  so_far.add(cost.noise, cost.sample_rate,
             Dim(cost.steps) * std::max<std::int64_t>(settings.round.number, 1));
  if (ledger_) on_own_files(site_, "keep its privacy ledger", [&] { ledger_->charge(cost); });
  TrainingResult result =
      train_unfixed(rows, std::move(weights), settings, std::move(optimizer_state));
  result.epsilon = so_far.epsilon(method_.privacy->delta);
  return result;
}

bool SiteJob::keeps_state() const {
  return method_.controls || method_.keeps_optimizer_state || !method_.personal.empty() ||
         (compressor_ && compressor_->feeds_back());
}

std::optional<Weights> SiteJob::load(const StateVersion& state_version,
                                     std::vector<Array>& weights) const {
  layout_.check(weights);
  if (!keeps_state() || state_version.basis == 0) return {};
  std::optional<Weights> state = on_own_files(site_, "read its state of the job", [&] {
    return site_states_.load(key_, state_version.basis);
  });
  if (!state) {
    log(LogLevel::warning,
        fmt::format("{}: its state of round {} is gone, so it starts afresh; a state_dir keeps it",
                    site_, state_version.basis));
    return {};
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto own = state->find("personal/" + layout_.names[i]);
    if (weight_kinds_[i] == WeightKind::personal && own != state->end())
      weights[i] = fetch(own->second);
  }
  return state;
}

Plan SiteJob::model(std::vector<Array> given, const StateVersion& state_version) const {
  load(state_version, given);
  return with_trained_values(config().model, given);
}

Tensor SiteJob::send_change(std::size_t index, Tensor change, Weights& state,
                            std::vector<Array>& sent) const {
  if (!compressor_) {
    sent.push_back(fetch(change));
    return change;
  }
  const Spec& spec = layout_.specs[index];
  const std::string leftover = "leftover/" + layout_.names[index];
  if (compressor_->feeds_back()) change = change + entry_or_zeros(state, leftover, spec);
  if (!all_finite(fetch(change.to(DType::float32)))) {
    throw Error(fmt::format("its update is unfit: \"{}\" holds NaN or infinity",
                            printable(layout_.names[index])));
  }
  const std::vector<Tensor> parts = compressor_->compress(reshape(change, {spec.count()}));
  for (const Tensor& part : parts) sent.push_back(fetch(part));
  Tensor arriving = expand_as(*compressor_, parts, spec);
  if (compressor_->feeds_back()) state[leftover] = change - arriving;
  return arriving;
}

TrainingResult SiteJob::run(const RowSource& rows, std::vector<Array> given,
                            const StateVersion& state_version, RoundSettings settings) {
  const Untracked untracked;
  weight_kinds_ = weight_kinds(config_.model, method_, settings.round.number);
  const std::size_t count = weight_kinds_.size();
  std::vector<Array> controls;
  if (method_.controls && given.size() > count) {
    controls.assign(given.begin() + std::ssize(weight_kinds_), given.end());
    given.resize(count);
  }
  std::optional<Weights> loaded = load(state_version, given);
  const bool has_controls = method_.controls && state_version.basis > state_version.controls_after;
  // Only a missing state means lost control variates. A state may lack them, since they stay zero
  // at a learning rate of 0.
  const bool lost_controls = has_controls && !loaded;
  Weights state = std::move(loaded).value_or(Weights());
  if (!has_controls) {
    std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("control/"); });
  }

  // SCAFFOLD's drift is the coordinator's control variate minus the site's.
  std::vector<Array> drifts;
  for (std::size_t i = 0; method_.controls && i < count; ++i) {
    if (weight_kinds_[i] != WeightKind::parameter) continue;
    if (drifts.size() == controls.size() || controls[drifts.size()].spec != layout_.specs[i]) {
      throw Error("the control variates do not fit the model");
    }
    const Tensor own = entry_or_zeros(state, "control/" + layout_.names[i], layout_.specs[i]);
    drifts.push_back(fetch(wrap(controls[drifts.size()]) - own));
  }
  controls.clear();

  // Keep the starting weights only if they are needed. Otherwise training can reuse their memory.
  const bool needs_start = method_.controls || method_.sends_changes || method_.secure_aggregation;
  const std::vector<Array> start = needs_start ? given : std::vector<Array>();
  settings.drifts = drifts;
  // A resumed job that no longer keeps the optimiser's state drops it here.
  std::optional<Weights> optimizer_state = take_optimizer_state(state);
  if (!method_.keeps_optimizer_state) optimizer_state.reset();
  TrainingResult result = train(rows, std::move(given), settings, std::move(optimizer_state));
  for (const auto& [name, value] : std::exchange(result.optimizer_state, {})) {
    state.emplace(std::string(optimizer_prefix) + name, value);
  }
  result.lost_controls = lost_controls;
  const std::vector<Array> trained = std::exchange(result.weights, {});

  auto drift = drifts.begin();
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_parameter = weight_kinds_[i] == WeightKind::parameter;
    if (weight_kinds_[i] == WeightKind::personal) {
      state["personal/" + layout_.names[i]] = wrap(trained[i]);
    } else if (is_sent(weight_kinds_[i]) && !(is_parameter && method_.sends_changes)) {
      result.weights.push_back(trained[i]);
    }
    if (!is_parameter || !(method_.controls || method_.sends_changes)) continue;
    Tensor change = wrap(trained[i]) - wrap(start[i]);
    if (method_.sends_changes) change = send_change(i, change, state, result.weights);
    if (method_.controls && result.rate_sum > 0) {
      state["control/" + layout_.names[i]] = -wrap(*drift++) - change / result.rate_sum;
    }
  }

  if (const auto& secure = method_.secure_aggregation) {
    if (rows.size() == 0) throw Error("it has no rows");
    result.weights = {to_words({.weights = std::move(result.weights),
                                .rows = rows.size(),
                                .samples = result.samples,
                                .loss = result.loss,
                                .loss_weight = result.loss_weight},
                               shared_of(start, weight_kinds_), secure->range)};
  }

  if (!keeps_state()) return result;
  on_own_files(site_, "save its state of the job", [&] {
    site_states_.keep(key_, settings.round.number, state, state_version);
    if (method_.personal.empty()) return;
    site_states_.publish(key_, with_trained_values(config().model, trained));
  });
  return result;
}

}  // namespace weft::detail
