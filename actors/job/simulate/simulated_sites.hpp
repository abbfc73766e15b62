#pragma once

#include <deque>
#include <weft/cluster.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/folder/site_states.hpp"
#include "actors/job/simulate/child_process.hpp"
#include "actors/job/simulate/pooled_rows.hpp"

namespace weft::job {

/// The sites of a job's [simulate]: nodes in this process, or a process for each. The processes end
/// with this object. A site's baseline has only that site, and the pooled baseline has one site
/// with the prepared training rows of all.
class SimulatedSites {
 public:
  /// The sites keep any state in `states`.
  SimulatedSites(SiteStates& states, const RunControl& control)
      : states_(states), control_(control) {}

  /// Starts the sites, and waits until `cluster` is connected to them. If a site fails to start,
  /// throws with that site's own message.
  void start(const JobConfig& job, Cluster& cluster);
  /// Passes on what the processes have logged, each line under its site's name.
  void relay_logs();
  /// Null unless the job is the pooled baseline.
  const PooledRows* pooled() const { return pooled_ ? &*pooled_ : nullptr; }

 private:
  /// The site's state folder. Empty if the job needs no state at its sites.
  std::filesystem::path state_dir(const JobConfig& job, const std::string& site) const;
  void spawn_in_process(const JobConfig& job, Cluster& cluster);
  void start_processes(const JobConfig& job, Cluster& cluster);

  SiteStates& states_;
  const RunControl& control_;
  std::deque<ChildProcess> children_;
  std::vector<std::string> names_;  ///< Of `children_`.
  std::optional<PooledRows> pooled_;
};

}  // namespace weft::job
