// Builds the texts that approval fingerprints are computed from. Owners keep fingerprints for a
// long time, so the format of a line must never change. Each struct is unpacked by a structured
// binding, so that a new field does not compile until it is handled here.

#include "actors/node/policy/proposal.hpp"

#include <fmt/core.h>

#include <array>
#include <iomanip>
#include <sstream>

#include "actors/core/installation.hpp"
#include "actors/node/policy/any_class_weights.hpp"
#include "actors/node/policy/any_width.hpp"
#include "kernels/precision.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

Proposal with_fingerprint(std::string text) {
  std::string fingerprint = detail::sha256_hex(std::as_bytes(std::span(text)));
  return {std::move(text), std::move(fingerprint)};
}

std::string in_quotes(const std::string& text) {
  std::ostringstream quoted;
  quoted << std::quoted(text);
  return detail::printable(quoted.str());
}

/// A "key: value" line, or an empty string if the setting is absent.
template <class T>
std::string line(std::string_view key, const std::optional<T>& value) {
  return value ? fmt::format("{}: {}\n", key, *value) : "";
}

std::string lines(std::string_view key, const detail::PlanData& plan, const std::string& program) {
  const std::vector<bool> frozen = plan.frozen();
  std::string digests;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) digests += detail::frozen_digest(plan, i).value_or("-");
  }
  std::string text = fmt::format("{}: {}\n", key, program);
  if (digests.empty()) return text;
  return text +
         fmt::format("frozen weights: {}\n", detail::sha256_hex(std::as_bytes(std::span(digests))));
}

std::string lines(const optim::SGDOptions& sgd) {
  const auto& [lr, momentum, weight_decay, nesterov] = sgd;
  return fmt::format("optimizer: sgd, lr {}, momentum {}, weight_decay {}, nesterov {}\n", lr,
                     momentum, weight_decay, nesterov);
}

template <class Adam>
  requires std::same_as<Adam, optim::AdamOptions> || std::same_as<Adam, optim::AdamWOptions>
std::string lines(const Adam& adam) {
  const auto& [lr, beta1, beta2, eps, weight_decay] = adam;
  return fmt::format("optimizer: {}, lr {}, betas {} and {}, eps {}, weight_decay {}\n",
                     std::same_as<Adam, optim::AdamOptions> ? "adam" : "adamw", lr, beta1, beta2,
                     eps, weight_decay);
}

std::string lines(std::monostate /*no decay*/) {
  return "";
}

std::string lines(const optim::StepDecay& decay) {
  const auto& [every, gamma] = decay;
  return fmt::format("decay: step, every {}, gamma {}\n", every, gamma);
}

std::string lines(const optim::CosineDecay& decay) {
  const auto& [length, min_lr] = decay;
  return fmt::format("decay: cosine, length {}, min_lr {}\n", length, min_lr);
}

std::string lines(const Schedule& schedule) {
  const auto& [batch_size, epochs, steps, shuffle] = schedule;
  return fmt::format("batch: {}\n{}: {}\nshuffle: {}\n", batch_size, steps ? "steps" : "epochs",
                     steps.value_or(epochs), shuffle);
}

/// Leaves out `by_position`, the site's rule for picking the rows, so that a resumed run has the
/// same fingerprint as a new one. Leaves out `fold`, so that one approval covers all the folds.
std::string lines(const Holdout& holdout) {
  const auto& [fraction, seed, group, by_position, folds, fold, rows] = holdout;
  std::string text =
      fmt::format("holdout: {}, seed {}, group {}\n", fraction, seed, in_quotes(group));
  if (folds > 0) text += fmt::format("folds: {}\n", folds);
  if (rows == HeldRows::test_split) text += "evaluates on: the test split\n";
  if (rows == HeldRows::all) text += "evaluates on: all rows\n";
  return text;
}

/// Leaves out `dataset`, since an approval is already for one dataset, and
/// `allow_missing_gradients`, which changes no result. The default precision has no line.
std::string lines(const TrainingConfig& config) {
  const auto& [model, loss, optimizer, schedule, dataset, allow_missing_gradients, clipping,
               lr_schedule, precision] = config;
  const auto& [clip_norm, clip_value] = clipping;
  const auto& [warmup, warmup_start, decay] = lr_schedule;
  const auto of_member = [](const auto& member) { return lines(member); };
  return lines("model", model.data(), model.fingerprint()) +
         fmt::format("loss: {}\n", loss.fingerprint()) + std::visit(of_member, optimizer) +
         lines(schedule) + line("clip_norm", clip_norm) + line("clip_value", clip_value) +
         fmt::format("warmup: {}, from {}\n", warmup, warmup_start) + std::visit(of_member, decay) +
         (precision == Precision::float32
              ? ""
              : fmt::format("precision: {}\n", kernels::name_of(precision)));
}

std::string lines(const Privacy& privacy, std::int64_t rounds) {
  const auto& [clip, noise, epsilon, delta] = privacy;
  return fmt::format("privacy: clip {}, delta {}\n", clip, delta) + line("noise", noise) +
         (epsilon ? fmt::format("epsilon: {}, over {} rounds\n", *epsilon, rounds) : "");
}

std::string lines(const SecureAggregation& secure) {
  const auto& [threshold, range] = secure;
  return fmt::format("secure aggregation: threshold {}, range {}\n", threshold, range);
}

/// Only what differs from FedAvg has a line. Leaves out the job's id, which is new in each run, and
/// `rounds_ahead`, which changes no result.
std::string lines(const detail::Method& method) {
  const auto& [job, proximal, controls, sends_changes, compressor, compressor_setting, personal,
               privacy, private_rounds, secure_aggregation, rounds_ahead, alternates_factors,
               keeps_optimizer_state] = method;
  std::string text;
  if (proximal != 0) text += fmt::format("proximal: {}\n", proximal);
  if (controls) text += "control variates: true\n";
  if (alternates_factors) text += "alternates LoRA factors: true\n";
  if (keeps_optimizer_state) text += "keeps optimizer state: true\n";
  if (sends_changes) text += "sends changes: true\n";
  if (!compressor.empty())
    text += fmt::format("compression: {}, {}\n", in_quotes(compressor), compressor_setting);
  for (const std::string& name : personal) text += fmt::format("personal: {}\n", in_quotes(name));
  if (privacy) text += lines(*privacy, private_rounds);
  return secure_aggregation ? text + lines(*secure_aggregation) : text;
}

/// Leaves out the settings of training, which such a job cannot use.
std::string lines(const actors::EvaluationOnly& evaluation, const TrainingConfig& config) {
  const auto& [task, weights] = evaluation;
  return lines("model", config.model.data(), config.model.fingerprint()) +
         fmt::format("weights: {}\nloss: {}\ntask: {}\n", weights, config.loss.fingerprint(),
                     static_cast<int>(task));
}

}  // namespace

Proposal actors::proposal(const Install& job) {
  const auto& [config, preparation, holdout, method, rounds, evaluation_only] = job;
  std::string text = evaluation_only
                         ? "weft evaluation 1\n" + lines(*evaluation_only, config) + lines(holdout)
                         : "weft job 1\n" + lines(config) + lines(holdout) + lines(method);
  if (!preparation.empty()) {
    text += fmt::format("preparation: {}\n",
                        data::to_fingerprinted_json(data::read_preparation(preparation)));
  }
  return with_fingerprint(std::move(text));
}

Proposal proposal(const TrainingConfig& config, const FederationOptions& options) {
  return actors::proposal(actors::installation(config, options));
}

Plan actors::proposed_model(const Install& job, const Recipe& recipe) {
  const bool has_known_input = recipe.kind != DataKind::table || recipe.text.tokenizer;
  return has_known_input ? job.config.model : with_any_width(job.config.model);
}

Proposal actors::proposal(const Install& job, const Recipe& recipe) {
  TrainingConfig config = job.config;
  config.model = proposed_model(job, recipe);
  if (recipe.counts_classes && !job.preparation.empty()) {
    config.loss = with_any_class_weights(config.loss, data::read_preparation(job.preparation));
  }
  return with_fingerprint(fmt::format("weft job and survey 1\n{}{}{}recipe: {}\n", lines(config),
                                      lines(job.holdout), lines(job.method),
                                      data::to_fingerprinted_json(recipe)));
}

Proposal proposal(const TrainingConfig& config, const Recipe& recipe,
                  const FederationOptions& options) {
  return actors::proposal(actors::installation(config, options), recipe);
}

Proposal proposal(const Recipe& recipe, const Holdout& holdout) {
  return with_fingerprint(fmt::format("weft survey 1\n{}recipe: {}\n", lines(holdout),
                                      data::to_fingerprinted_json(recipe)));
}

Proposal proposal(const Plan& plan) {
  return with_fingerprint("weft plan 1\n" + lines("plan", plan.data(), plan.fingerprint()));
}

}  // namespace weft
