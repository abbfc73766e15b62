#pragma once

// What `weft train --resume` checks beside the settings that a Federation does. A checkpoint of
// Weft 0.1 records less, so the other files of its run stand in.

#include <filesystem>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Notes the job's [data] in a checkpoint.
void note_data_table(const JobConfig& job, Checkpoint& checkpoint);

/// The job with the preparation of the run in `folder`. Throws if it is another job.
JobConfig resumed_job(const JobConfig& job, const Checkpoint& checkpoint,
                      const std::filesystem::path& folder);

/// Whether the sites' held-out rows must be checked first, by check_held_out_rows().
bool needs_holdout_check(const JobConfig& job, const Checkpoint& checkpoint);
/// Throws unless the model of that round does as it did then on each site's held-out rows. Weft 0.1
/// chose them by position, so one row more or less moves training rows among them.
void check_held_out_rows(const SiteEvaluations& now, const JobConfig& job, std::int64_t round,
                         const RunControl& control);

}  // namespace weft::job
