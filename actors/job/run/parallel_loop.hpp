#pragma once

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/folder/run_folder.hpp"

namespace weft::job {

/// Trains the rounds of a job with [parallel], from `resume` on, if there is one. When a node is
/// lost, it goes back to the last checkpoint. Keeps `result` up to date, also if it throws.
void train_parallel_job(JobConfig job, std::optional<Checkpoint> resume, RunFolder& folder,
                        const RunControl& control, RunResult& result);

}  // namespace weft::job
