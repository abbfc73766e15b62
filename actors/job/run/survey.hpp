#pragma once

// The survey of a job on raw data. It carries the job, so that one approval covers both.

#include <vector>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// What the job will train, as far as that is known before its survey: a table's number of inputs
/// is made up, unless the model fixes it. Throws if the job is unsound.
TrainingConfig training_before_survey(const JobConfig& job);

/// Waits for the sites, and for their owners' approval.
Preparation survey_for(const JobConfig& job, const std::vector<Node>& sites);

}  // namespace weft::job
