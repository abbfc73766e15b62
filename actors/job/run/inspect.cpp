#include <weft/job.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/experiment.hpp"
#include "actors/job/config/sweep.hpp"
#include "actors/job/run/survey.hpp"
#include "actors/job/simulate/site_rows.hpp"
#include "actors/parallel/parallel_plan.hpp"
#include "runtime/ir/deferred_array.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft {
namespace {

using namespace job;

/// What a site asks its owner to approve. Under differential privacy, the preparation is fitted to
/// the coordinator's evaluation file, and is part of the proposal.
Proposal proposal_of(const JobConfig& job) {
  if (!job.recipe || job.is_evaluation) return proposal(job.training, job.options());
  if (job.federation.privacy) {
    const JobConfig built =
        job.preparation
            ? job
            : with_preparation(
                  job, Preparation::fit(*job.recipe, job.evaluation.value().raw.value().load()));
    return proposal(built.training, built.options());
  }
  return proposal(job.preparation ? job.training : training_before_survey(job), *job.recipe,
                  job.options());
}

Plan with_computed_weights(const Plan& model) {
  const detail::Untracked untracked;
  detail::PlanData data = model.data();
  for (auto& weight : data.weights) {
    const Subprogram initializer = initializer_of(weight.value);
    if (initializer) weight.value = detail::fetch(replay(*initializer, {}, {})[0]);
  }
  return Plan(std::make_shared<const detail::PlanData>(std::move(data)));
}

JobInspection inspect_parallel(JobConfig job) {
  JobInspection result{.has_raw_data = job.recipe.has_value()};
  if (job.needs_survey()) {
    result.surveyed =
        Preparation::fit(*job.recipe, job.parallel->data.raw.value().load(), job.holdout);
    job = with_preparation(job, *result.surveyed);
  }
  result.training = job.training;
  result.training->model = with_computed_weights(job.training.model);
  if (!job.training.gradient_report().ok() && !job.training.allow_missing_gradients) return result;
  const actors::ParallelPlan plan = in_context(job.source.value()["parallel"].label(), [&] {
    return actors::ParallelPlan(job.training, job.parallel->options);
  });
  result.stages = plan.describe({});
  result.warnings = plan.warnings();
  return result;
}

/// What a site's owner is asked to approve besides the job's own fingerprint.
void warn_of_other_approvals(const JobConfig& real, JobInspection& result) {
  if (!real.has_baselines || real.federation.privacy) return;
  const std::string own = proposal_of(as_part(real, {.site = "any"})).fingerprint;
  if (own == result.proposal.fingerprint) return;
  result.warnings.push_back(
      "a site's baseline trains by plain averaging, so it needs an approval of its own, with the "
      "fingerprint " +
      own);
}

JobInspection inspect_federated(const JobConfig& job) {
  // The job as real sites would receive it, even if the file simulates its sites.
  JobConfig real = job;
  if (job.simulation) {
    // Real sites may refuse baselines that a simulation allows.
    const Setting& file = job.source.value();
    real = read_job(job.has_baselines ? file.with_overrides({}, {"evaluate.baselines"}) : file, "");
    real.has_baselines = job.has_baselines && !job.federation.secure_aggregation;
  }
  JobInspection result{proposal_of(real), real.recipe.has_value()};
  warn_of_other_approvals(real, result);
  if (!job.needs_survey()) {
    result.training = job.training;
    return result;
  }
  result.survey_fingerprint = proposal(real.recipe.value(), real.holdout).fingerprint;
  if (job.simulation) {
    result.surveyed = fit_to_sites(job);
    result.training = with_preparation(job, *result.surveyed).training;
  }
  return result;
}

}  // namespace

JobInspection Job::inspect() const {
  const JobConfig& job = state_->config;
  JobInspection result = job.parallel ? inspect_parallel(job) : inspect_federated(job);
  if (const auto& sweep = state_->sweep) {
    const std::string& name = sweep->combinations[0].name;
    result.warnings.push_back(printable(fmt::format(
        "this is the first of the sweep's {}, with {}{}seed {}; others may have other fingerprints",
        counted(std::ssize(sweep->combinations) * std::ssize(sweep->seeds), "run"), name,
        name.empty() ? "" : " and ", sweep->seeds[0])));
  }
  return result;
}

}  // namespace weft
