#pragma once

#include <optional>
#include <weft/row_source.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// The rows of a parallel job, which the driver reads.
struct ParallelRows {
  RowSource training;
  std::optional<RowSource> held;
  std::optional<RowSource> test;
  std::string digest;  ///< Changes when the rows do. It may be empty.
};

/// Loads and checks the job's rows. If it has raw data and no preparation yet, fits one, and gives
/// `job` its model.
ParallelRows load_parallel_rows(JobConfig& job, const RunControl& control);

}  // namespace weft::job
