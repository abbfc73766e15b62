#pragma once

// What every kind of run does with a round's evaluations.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Converts a regression's errors from the scale of the standardised labels to the label's own
/// unit.
void restore_unit(Evaluations& evaluations, const JobConfig& job);

/// Gives Prometheus the metrics of the test rows, or else of the held-out rows.
void record_evaluations(const Evaluations& evaluations);

}  // namespace weft::job
