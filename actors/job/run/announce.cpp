#include "actors/job/run/announce.hpp"

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

/// Removes the named tensors from `weights`, and returns a message with their size and names.
std::string take_weights(Weights& weights, const std::vector<std::string>& names,
                         std::string_view state) {
  constexpr std::size_t most_named = 4;
  std::int64_t count = 0;
  std::string list;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const auto taken = weights.extract(names[i])) count += std::int64_t{taken.mapped().numel()};
    if (i < most_named) list += (i == 0 ? ": " : ", ") + printable(names[i]);
  }
  if (names.size() > most_named) {
    list += " and " + counted(static_cast<std::int64_t>(names.size() - most_named), "more tensor");
  }
  return fmt::format("{} {} {}{}", counted(count, "weight"), count == 1 ? "is" : "are", state,
                     list);
}

std::string kept_line(const KeptPreparation& kept) {
  if (!kept.features) return "the label keeps the preparation of the starting weights";
  if (!kept.label) return "the features keep the preparation of the starting weights";
  return "the preparation is that of the starting weights";
}

std::string lora_line(LoraAveraging averaging) {
  if (averaging == LoraAveraging::alternate) {
    return "LoRA: odd rounds train B and even rounds train A, so the average is exact";
  }
  if (averaging == LoraAveraging::freeze_a) return "LoRA: A is frozen, so the average is exact";
  return "LoRA: A and B are averaged apart, which is not the average of the sites' models";
}

}  // namespace

void announce_preparation(const JobConfig& job, const RunControl& control) {
  if (job.preparation) control.info("the data has " + describe(*job.preparation));
  if (job.kept) control.info(kept_line(*job.kept));
}

void announce_training(const JobConfig& job, const Plan& model, std::int64_t sites,
                       const RunControl& control) {
  Weights weights = model.weights();
  const std::string frozen = take_weights(weights, model.frozen_weights(), "frozen");
  std::vector<std::string> missing;
  if (job.training.allow_missing_gradients) {
    const BackwardReport report = job.training.gradient_report();
    for (const MissingGradient& parameter : report.missing) missing.push_back(parameter.name);
  }
  const std::string unreached = take_weights(weights, missing, "without a gradient");
  std::int64_t count = 0;
  for (const auto& [name, value] : weights) count += std::int64_t{value.numel()};
  const char* kind = job.parallel ? "node" : "site";
  // A job with a quorum may have started without sites that are connected.
  const bool may_lack = job.gives_quorum && control.options().shared_sites != nullptr;
  control.info(fmt::format(
      "training {} over {}{} for {}", counted(count, "weight"), may_lack ? "up to " : "",
      counted(sites, job.simulation ? "simulated site" : kind), counted(job.rounds(), "round")));
  control.info(frozen);
  if (!missing.empty()) control.info(unreached);
  if (job.parallel) return;
  if (has_lora(model)) {
    control.info(lora_line(job.federation.lora_averaging));
  } else if (job.source.value()["federation"].find("lora_averaging")) {
    control.warn("federation.lora_averaging has no effect, since the model has no LoRA adapter");
  }
}

void announce_stages(const std::vector<ParallelStage>& stages, const Plan& model,
                     const RunControl& control) {
  constexpr std::size_t most_named = 4;
  const Weights weights = model.weights();
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const auto& [begins_at, names, nodes] = stages[i];
    std::int64_t count = 0;
    for (const std::string& name : names) count += std::int64_t{weights.at(name).numel()};
    const std::size_t named = std::min(most_named, nodes.size());
    control.info(
        fmt::format("stage {} begins at {}, has {}, and runs on {}{}", i, quote(begins_at),
                    counted(count, "weight"), fmt::join(std::span(nodes).first(named), ", "),
                    named < nodes.size() ? fmt::format(" and {} more", nodes.size() - named) : ""));
  }
}

void warn_about_round(const RoundResult& round, const RunControl& control) {
  for (const auto& [site, reason, cause] : round.dropped) {
    control.warn(fmt::format("round {} went on without {}: {}", round.round, site, reason));
  }
  if (round.clipped > 0) {
    control.warn(fmt::format("round {} clipped {} to the range of secure_aggregation", round.round,
                             counted(round.clipped, "value")));
  }
}

}  // namespace weft::job
