#pragma once

#include <map>
#include <string>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {

/// The rows of all the simulated sites, for the pooled baseline. Each site's rows are prepared and
/// split just as that site does it, so the same rows are held out.
class PooledRows {
 public:
  /// A job on raw data must have its preparation.
  PooledRows(const JobConfig& job, const RunControl& control);

  /// The prepared rows that the sites train on, in the order of the sites' names.
  const RowSource& training() const { return training_; }
  /// Evaluates a model on each site's held-out rows.
  SiteEvaluations evaluate(const Plan& model, const JobConfig& job) const;

 private:
  const RunControl& control_;
  std::map<std::string, data::Split> sites_;
  RowSource training_;
};

}  // namespace weft::job
