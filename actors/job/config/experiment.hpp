#pragma once

// The keys of [evaluate] for baselines, folds, the best round and early stopping, and the runs that
// they make of a job. docs/experiments.md describes them.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// The most sites that get a baseline each.
inline constexpr std::int64_t max_baselines = 100;

/// Reads `folds` and `seed` into the job's holdout. Call this once its fraction has been read.
void read_folds(const Setting& evaluate, JobConfig& job);
/// Reads the other keys. Call this after all the other tables have been read.
void read_experiment(const Setting& evaluate, JobConfig& job);

/// The job as one of its folds or baselines. `job` itself must not be a baseline.
JobConfig as_part(JobConfig job, const JobPart& part);

}  // namespace weft::job
