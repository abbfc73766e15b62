#pragma once

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Reads a job's [parallel] table, apart from the keys of its data.
ParallelJob read_parallel(const Setting& top, JobConfig& job);

}  // namespace weft::job
