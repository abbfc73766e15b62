#pragma once

#include <memory>
#include <string>

namespace weft::monitoring {

/// The series of one job among several in a process, which have the label job_id. They are on the
/// page for as long as someone holds this object. Thread-safe.
class JobMetrics;

/// The series of the job with this name, shared with all who hold them. Null for an empty name.
std::shared_ptr<JobMetrics> job_metrics(const std::string& name);

/// A scope in which series(), on this thread, gives the job's own series for the metrics of rounds
/// and evaluations. With null, it gives those of the process. `job` must outlive the scope.
class JobMetricsScope {
 public:
  explicit JobMetricsScope(JobMetrics* job);
  JobMetricsScope(const JobMetricsScope&) = delete;
  JobMetricsScope& operator=(const JobMetricsScope&) = delete;
  ~JobMetricsScope();

 private:
  JobMetrics* outer_;
};

}  // namespace weft::monitoring
