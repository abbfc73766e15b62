#pragma once

// Reads a job's [simulate] table.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Call this after [data] and [train] have been read.
Simulation read_simulate(const Setting& table, const JobConfig& job);

/// Throws if the job uses test splits and a simulated site has none. Call this after [evaluate] has
/// been read.
void check_test_splits(const Setting& table, const JobConfig& job);

}  // namespace weft::job
