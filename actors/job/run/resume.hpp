#pragma once

// The checks of `weft train --resume`, beyond the settings that Federation checks itself. A
// checkpoint of Weft 0.1 records less, so the run's other files are consulted for it.

#include <filesystem>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Stores a fingerprint of the job's [data] table, and its balanced weights, in a checkpoint.
void note_data_table(const JobConfig& job, Checkpoint& checkpoint);

/// The job with the preparation of the run in `folder`. Throws if the checkpoint belongs to a
/// different job.
JobConfig resumed_job(const JobConfig& job, const Checkpoint& checkpoint,
                      const std::filesystem::path& folder);

/// Call this for a run that has no round left to train. If it was killed or stopped just after its
/// last round, puts its final state in run.json and in the report.
void settle_summary(const JobConfig& job, std::int64_t rounds, const RunControl& control);

/// Whether the sites' held-out rows must be checked first, by check_held_out_rows().
bool needs_holdout_check(const JobConfig& job, const Checkpoint& checkpoint);
/// Throws unless the model of `round` gets the metrics on each site's held-out rows that were
/// recorded for that round. Weft 0.1 held rows out by position, so adding or removing a row moves
/// training rows into the holdout.
void check_held_out_rows(const SiteEvaluations& now, const JobConfig& job, std::int64_t round,
                         const RunControl& control);

}  // namespace weft::job
