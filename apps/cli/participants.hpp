#pragma once

#include <chrono>
#include <deque>
#include <string>
#include <vector>
#include <weft/cluster.hpp>

#include "apps/cli/child.hpp"
#include "apps/cli/job.hpp"
#include "apps/cli/site_states.hpp"

namespace weft::cli {

/// The sites of a job, ready to train: those that it lists, that dial in, or that it simulates. The
/// last end with this object.
class Participants {
 public:
  using Clock = std::chrono::steady_clock;

  /// Waits for them. Throws if one cannot be started or reached, with its own message, or if too
  /// few come. Simulated sites train on `device`, and keep any state in `states`.
  Participants(const Job& job, Device device, SiteStates& states,
               const std::optional<Checkpoint>& resume);

  /// Those that are connected.
  std::vector<Node> nodes() const { return cluster_.nodes(); }
  /// Returns whether that many are connected in time.
  bool wait_for(std::int64_t count, Clock::time_point deadline) const;

  /// Shows what the simulated sites have logged, each line under its site's name.
  void relay_logs();

 private:
  void gather(const Job& job, const std::optional<Checkpoint>& resume);
  /// Empty unless the job has sites keep a state.
  std::filesystem::path state_dir(const Job& job, const std::string& site) const;
  void spawn_in_process(const Job& job, const Simulation& simulation, Device device);
  void start_processes(const Job& job, const Simulation& simulation, Device device);

  SiteStates& states_;
  std::deque<Child> children_;
  Cluster cluster_;  // After the children, so that it hangs up before they are killed.
};

}  // namespace weft::cli
