#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>
#include <weft/cluster.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/launch/node_process.hpp"

namespace weft::job {

/// The nodes of a parallel job: a launcher's ranks, those that dial in or are listed, or else nodes
/// on this machine, which end with this object. Nodes beyond those that the job needs are spares.
class ParallelNodes {
 public:
  /// Starts the nodes, or listens for them. Throws if there cannot be enough.
  ParallelNodes(const JobConfig& job, const RunControl& control);

  /// Waits for a node for each rank. A node keeps its rank while it is connected, and a lost one's
  /// goes to a spare, or to that node when it is back. Throws if the job's patience runs out.
  std::vector<Node> gather();
  /// Passes on what the local processes have logged, and restarts those that have ended.
  void supervise();

 private:
  void start_local_nodes();
  /// Gives the free ranks to connected nodes, and returns the nodes of the ranks that have one.
  std::vector<Node> assign();

  const RunControl& control_;
  std::chrono::milliseconds patience_;
  std::vector<std::string> ranks_;  ///< The name of each rank's node. Empty if it has none yet.
  bool has_gathered_ = false;
  std::map<std::string, NodeProcess> processes_;
  Cluster cluster_;  // After the processes, so that it disconnects before they are killed.
};

}  // namespace weft::job
