#pragma once

// K-fold cross-validation: a run for each fold, and then one evaluation over all of them.

#include <string>

#include "actors/job/study/part.hpp"

namespace weft::job {

/// `fold` counts from 1.
inline std::string fold_folder(std::int64_t fold) {
  return "folds/" + std::to_string(fold);
}

/// Trains each fold with its baselines. A fold that fails ends the whole.
RunResult run_folds(const JobConfig& job, const Part& part);

/// Does all that a job without a sweep asks for.
RunResult run_job(const JobConfig& job, const Part& part);

/// Throws if the runs of that job in `folder` had other settings, or other `files`.
void check_resumable(const JobConfig& job, const Digests& files,
                     const std::filesystem::path& folder);

}  // namespace weft::job
