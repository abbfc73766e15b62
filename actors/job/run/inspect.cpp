#include <weft/job.hpp>

#include "actors/job/run/survey.hpp"

namespace weft {
namespace {

using namespace job;

/// What a site asks its owner to approve. Under differential privacy, the preparation is fitted to
/// the coordinator's evaluation file, and is part of the proposal.
Proposal proposal_of(const JobConfig& job) {
  if (!job.recipe) return proposal(job.training, job.options());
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

}  // namespace

JobInspection Job::inspect() const {
  const JobConfig& job = state_->config;
  // The job as real sites would receive it, even if the file simulates its sites.
  const JobConfig real = job.simulation ? read_job(job.source.value(), "") : job;
  JobInspection result{proposal_of(real), real.recipe.has_value()};
  if (!job.needs_survey()) {
    result.training = job.training;
    return result;
  }
  result.survey_fingerprint = proposal(real.recipe.value(), real.holdout).fingerprint;
  if (job.simulation) {
    result.surveyed =
        Preparation::fit(*job.recipe, job.simulation->data.raw.value().load(), job.holdout);
    result.training = with_preparation(job, *result.surveyed).training;
  }
  return result;
}

}  // namespace weft
