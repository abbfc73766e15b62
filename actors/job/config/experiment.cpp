#include "actors/job/config/experiment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/evaluation.hpp>

namespace weft::job {
namespace {

bool is_metric_of(Task task, std::string_view metric) {
  if (metric == "loss") return true;
  if (metric == "rmse" || metric == "mae") return task == Task::regression;
  if (metric == "dice") return task == Task::segmentation;
  if (metric.ends_with("concordance")) return task == Task::survival;
  return task == Task::classes || task == Task::binary ||
         (task == Task::segmentation && metric == "accuracy");
}

void read_best_round(const Setting& evaluate, JobConfig& job) {
  BestRoundRule& rule = job.best_round;
  if (const auto metric = evaluate.find("best_metric")) {
    std::vector<std::string_view> names = metric_names();
    rule.metric = names[metric->choice(names)];
    std::erase_if(names, [&](std::string_view name) { return !is_metric_of(job.task, name); });
    if (!is_metric_of(job.task, rule.metric)) {
      metric->fail(
          fmt::format("is not a metric of this loss; choose from {}", fmt::join(names, ", ")));
    }
  }
  const auto stopping = evaluate.find("early_stopping");
  if (!stopping) return;
  if (!stopping->is_table()) {
    rule.stop_after = stopping->integer(1, max_count);
    return;
  }
  rule.stop_after = stopping->with_keys({"rounds", "min_delta"})["rounds"].integer(1, max_count);
  if (const auto delta = stopping->find("min_delta")) rule.min_delta = delta->number(0);
}

void check_baselines(const Setting& key, const JobConfig& job) {
  if (job.parallel) key.fail("cannot go with [parallel], which has no sites");
  if (job.sites > max_baselines) {
    key.fail(fmt::format("is for at most {} sites, and the job has {}", max_baselines, job.sites));
  }
  if (job.simulation) return;
  if (job.federation.secure_aggregation) {
    key.fail(
        "cannot go with secure_aggregation at real sites: a baseline would send the coordinator "
        "one site's update by itself");
  }
  if (job.federation.privacy) {
    key.fail(
        "cannot go with [privacy] at real sites: each baseline would spend the site's privacy "
        "budget again");
  }
}

/// One site trains, and its update is the next model. Personal weights still stay at the site.
void make_baseline(JobConfig& job) {
  const FederationOptions shared = job.options();
  const bool keeps_state = shared.strategy && shared.strategy->needs().optimizer_state;
  job.federation = {.personal = shared.personal,
                    .personal_batch_norm = shared.personal_batch_norm,
                    .privacy = shared.privacy,
                    .deadline = shared.deadline,
                    .rounds = shared.rounds,
                    .lora_averaging = shared.lora_averaging,
                    .keep_optimizer_state = shared.keep_optimizer_state.value_or(keeps_state)};
  if (job.part.is_pooled) {
    job.federation.personal.clear();
    job.federation.personal_batch_norm = false;
    // As many steps as all the sites take together, so that it sees as many rows as they do.
    if (auto& steps = job.training.schedule.steps) *steps = std::min(*steps * job.sites, max_count);
  }
  if (job.simulation) job.simulation->in_process = true;
  job.sites = 1;
  job.gives_quorum = false;
}

}  // namespace

void read_folds(const Setting& evaluate, JobConfig& job) {
  if (const auto folds = evaluate.find("folds")) {
    if (job.holdout.holds_rows()) {
      folds->fail("cannot go with evaluate.holdout or test_split: each fold is held out in turn");
    }
    job.holdout = Holdout{.seed = job.seed}.with_fold(1, folds->integer(2, Holdout::max_folds));
  }
  if (const auto seed = evaluate.find("seed")) {
    if (job.holdout.fraction == 0) seed->fail("needs evaluate.holdout or evaluate.folds");
    job.holdout.seed = static_cast<std::uint64_t>(seed->integer(0));
  }
}

void read_experiment(const Setting& evaluate, JobConfig& job) {
  read_best_round(evaluate, job);
  const auto baselines = evaluate.find("baselines");
  job.has_baselines = baselines && baselines->boolean();
  if (job.has_baselines) check_baselines(*baselines, job);
}

JobConfig as_part(JobConfig job, const JobPart& part) {
  if (part.fold > 0) job.holdout = job.holdout.with_fold(part.fold, job.holdout.folds);
  job.part = part;
  if (part.is_baseline()) make_baseline(job);
  return job;
}

}  // namespace weft::job
