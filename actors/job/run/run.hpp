#pragma once

// One run: a model that is trained into one folder.

#include <functional>

#include "actors/job/folder/run_folder.hpp"
#include "actors/job/run/participants.hpp"

namespace weft::job {

/// Throws if the job and the options cannot make a run. Opens no data file, and contacts no site.
void check_run(const JobConfig& job, const RunOptions& options);

/// What the options say about a run that is in the folder already.
OldRun old_run_rule(const JobConfig& job, const RunOptions& options);

/// Trains the rounds that `folder` lacks. If there are any, it first calls `before_training`.
RunResult train_run(const JobConfig& job, RunFolder& folder, SiteLinks& links,
                    const RunControl& control, const std::function<void()>& before_training);

}  // namespace weft::job
