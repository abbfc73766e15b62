#include "actors/core/installation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "actors/core/time.hpp"
#include "runtime/base/range_checks.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/plan/plan_weights.hpp"
#include "runtime/train/feed.hpp"

namespace weft::actors {
namespace {

std::vector<std::string> personal_weights(const Plan& model, const FederationOptions& options) {
  std::set<std::string> names = detail::matches(model.data(), options.personal);
  if (options.personal_batch_norm) {
    constexpr std::string_view mark = "running_mean";
    std::set<std::string> norms;
    for (const auto& weight : model.data().weights) {
      const std::string& name = weight.name;
      if (name.ends_with(mark)) norms.insert(name.substr(0, name.size() - mark.size()));
    }
    if (norms.empty()) throw Error("personal_batch_norm: the model has no batch norm");
    for (const auto& weight : model.data().weights) {
      if (norms.contains(weight.name.substr(0, weight.name.rfind('.') + 1)))
        names.insert(weight.name);
    }
  }
  return {names.begin(), names.end()};
}

Plan with_frozen_a(const Plan& model) {
  std::set<std::string> names;
  for (const detail::AdapterFactors& adapter : detail::adapter_factors(model.data())) {
    names.insert(model.data().weights[adapter.a].name);
  }
  return detail::freeze_weights(model.data(), std::move(names));
}

/// Sets up the job's way of averaging LoRA adapters, if the model has any.
void set_lora_averaging(Install& install, const FederationOptions& options) {
  Plan& model = install.config.model;
  if (options.lora_averaging == LoraAveraging::freeze_a) model = with_frozen_a(model);
  detail::Method& method = install.method;
  method.alternates_factors = options.lora_averaging == LoraAveraging::alternate;
  const auto kinds = detail::weight_kinds(model, method);
  method.alternates_factors = std::ranges::count(kinds, detail::WeightKind::fixed) > 0;
  if (!method.alternates_factors || strategy_of(options)->needs().buffer <= 0) return;
  throw Error(fmt::format(
      "LoRA's factors cannot alternate under {}, whose updates may come from an earlier round; set "
      "lora_averaging to \"freeze_a\"",
      strategy_of(options)->name()));
}

/// A job that only evaluates has no settings of training, so that none can affect its approval.
Install evaluation_of(const TrainingConfig& config, const FederationOptions& options, Task task) {
  detail::check_loss_fits(config.model.data(), config.loss.data());
  if (options.privacy) {
    throw Error("differential privacy cannot go with an evaluation, whose metrics have no noise");
  }
  if (options.holdout.fraction > 0) throw Error("an evaluation of fixed weights draws no holdout");
  const HeldRows rows =
      options.holdout.rows == HeldRows::all ? HeldRows::all : HeldRows::test_split;
  return {.config = {.model = config.model, .loss = config.loss, .dataset = config.dataset},
          .preparation = options.preparation ? data::to_json(*options.preparation) : "",
          .holdout = {.group = options.holdout.group, .rows = rows},
          .evaluation_only =
              EvaluationOnly{task, digest_of_weights(detail::trained_values(config.model))}};
}

}  // namespace

std::shared_ptr<Strategy> strategy_of(const FederationOptions& options) {
  return options.strategy ? options.strategy : std::make_shared<FedAvg>();
}

Install installation(const TrainingConfig& config, const FederationOptions& options) {
  detail::count_from(1, options.quorum, "quorum");
  detail::share(options.fraction, "fraction");
  if (options.deadline) detail::positive(seconds(*options.deadline), "deadline");
  if (options.evaluation_only) return evaluation_of(config, options, *options.evaluation_only);
  const Strategy::Needs needs = strategy_of(options)->needs();
  if (needs.buffer > 0 && options.quorum > needs.buffer) {
    throw Error(fmt::format("a round ends with a buffer of {}, so it cannot have a quorum of {}",
                            needs.buffer, options.quorum));
  }

  if (options.secure_aggregation && needs.each_update) {
    throw Error(
        fmt::format("secure aggregation cannot go with {}, which needs each site's own update",
                    strategy_of(options)->name()));
  }

  detail::Method method{
      .proximal = needs.proximal,
      .controls = needs.controls,
      .sends_changes = options.compressor || needs.buffer > 0,
      .personal = personal_weights(config.model, options),
      .privacy = options.privacy,
      .private_rounds = options.privacy && options.privacy->epsilon ? options.rounds : 0,
      .secure_aggregation = options.secure_aggregation,
      .keeps_optimizer_state = options.keep_optimizer_state.value_or(needs.optimizer_state) &&
                               detail::state_count(config.optimizer) > 0};
  if (options.compressor) {
    method.compressor = options.compressor->name();
    method.compressor_setting = options.compressor->setting();
  }
  Install install{config, options.preparation ? data::to_json(*options.preparation) : "",
                  options.holdout, std::move(method)};
  set_lora_averaging(install, options);
  check_holdout(install);
  return install;
}

}  // namespace weft::actors
