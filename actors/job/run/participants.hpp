#pragma once

#include <chrono>
#include <weft/cluster.hpp>

#include "actors/job/simulate/simulated_sites.hpp"

namespace weft::job {

/// The sites of a job, ready to train: those that it lists, that dial in, or that it simulates.
/// Simulated sites end with this object.
class Participants {
 public:
  using Clock = std::chrono::steady_clock;

  /// Waits for the sites. Throws if one cannot be started or reached, or if too few come.
  Participants(const JobConfig& job, SiteStates& states, const std::optional<Checkpoint>& resume,
               const RunControl& control);

  /// The sites that are connected.
  std::vector<Node> nodes() const { return cluster_.nodes(); }
  /// Waits until `count` sites are connected, and returns whether that happened before the
  /// deadline.
  bool wait_for(std::int64_t count, Clock::time_point deadline) const;
  void relay_logs() { simulated_.relay_logs(); }

 private:
  void gather(const JobConfig& job, const std::optional<Checkpoint>& resume);

  const RunControl& control_;
  SimulatedSites simulated_;
  Cluster cluster_;  // After the simulated sites, so that it disconnects before they are killed.
};

}  // namespace weft::job
