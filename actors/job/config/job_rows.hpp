#pragma once

// Loads a job's data files, checked against its model before any training. Errors name the file.

#include <cstdint>
#include <weft/row_source.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

RowSource load_rows(const DataFiles& files, const JobConfig& job, const RunControl& control);

/// Makes the checks of load_rows() on array files, but loads only one row of features. Returns the
/// number of rows.
std::int64_t check_rows(const DataFiles& files, const JobConfig& job);

}  // namespace weft::job
