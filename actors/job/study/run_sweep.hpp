#pragma once

#include "actors/job/config/sweep.hpp"
#include "actors/job/study/part.hpp"

namespace weft::job {

/// The folder of one run, below the sweep's.
std::string run_folder_name(const Combination& combination, std::int64_t seed);

/// Trains each combination with each seed, and compares them. A run that fails is listed in the
/// result's `failures`. Throws if all fail.
RunResult run_sweep(const Sweep& sweep, const Part& part);

}  // namespace weft::job
