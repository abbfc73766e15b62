#pragma once

// The survey of a job on raw data. The survey request includes the job, so that one approval covers
// both.

#include <vector>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// What the job will train, as far as that is known before its survey: a table's number of inputs
/// is a placeholder, unless the model fixes it. Throws if the job is invalid.
TrainingConfig training_before_survey(const JobConfig& job);

/// Surveys the sites' data and returns the fitted preparation. Waits for the sites, and for their
/// owners' approval.
Preparation survey_for(const JobConfig& job, const std::vector<Node>& sites,
                       const FederationOptions& options);

}  // namespace weft::job
