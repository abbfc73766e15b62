#pragma once

// What every kind of run does with a round's evaluations.

#include "actors/job/config/job_config.hpp"
#include "actors/job/report/report_writer.hpp"

namespace weft::job {

/// Converts a regression's errors from the scale of the standardised labels to the label's own
/// unit.
void restore_unit(Evaluations& evaluations, const JobConfig& job);

/// Gives Prometheus the metrics of the test rows, or else of the held-out rows.
void record_evaluations(const Evaluations& evaluations);

/// Call this once `round` is saved. If the run stops early there, it says so, also in its report.
bool stops_early(const JobConfig& job, const BestRound& best, std::int64_t round,
                 ReportWriter& report, const RunControl& control);

}  // namespace weft::job
