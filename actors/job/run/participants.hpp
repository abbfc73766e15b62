#pragma once

#include <chrono>
#include <weft/cluster.hpp>

#include "actors/job/simulate/simulated_sites.hpp"

namespace weft::job {

/// The links to a job's real sites, which last through all its runs: its baselines, its folds and
/// its sweep. The first Participants that needs them opens them.
struct SiteLinks {
  std::optional<Cluster> cluster;
  bool has_waited_in_vain = false;  ///< If so, later runs do not wait for missing sites again.
};

/// The sites of a job, ready to train: those that it lists, that dial in, that it simulates, or
/// that a lasting coordinator shares with it. Simulated sites end with this object.
///
/// To start a survey or a federation: call configure() on its options, give it nodes(), and call
/// take_turn() once it has returned. Several may follow each other, with select() between them.
class Participants {
 public:
  using Clock = std::chrono::steady_clock;

  /// Waits for the sites. Throws if one cannot be started or reached, or if too few come. For a
  /// site's baseline, only that site is selected.
  Participants(const JobConfig& job, SiteStates& states, const std::optional<Checkpoint>& resume,
               const RunControl& control, SiteLinks& links);

  /// From now on, only the sites with these names take part. With no names, all do again.
  void select(std::vector<std::string> names) { selected_ = std::move(names); }
  /// Whether the run may not go on without one of its sites: a submitted job that sets no quorum.
  bool needs_all() const { return needs_all_; }
  /// Whether the run needs all its sites, and one is not connected.
  bool lacks_a_site() const;
  /// The selected sites that are connected, in the order of their names. Suspends a run that
  /// lacks_a_site().
  std::vector<Node> nodes() const;
  /// For a run that needs all its sites, and whose `work`, such as "round 3", went without these:
  /// throws an Error if an owner has rejected the job, and otherwise suspends the run if a site was
  /// lost or late, as one that awaits approval is. The work is then done again.
  void redo_if_interrupted(const std::string& work,
                           const std::vector<RoundResult::Dropout>& dropped) const;
  /// Confines a survey or a federation to the selected sites. Call it after setting the other
  /// options, and just before nodes(). With shared sites it waits, as take_turn() does.
  void configure(FederationOptions& options) const;
  /// With shared sites: waits for the turn that the run gave up while it awaited approval.
  void take_turn() const;
  /// Waits until `count` sites are connected, and returns whether that happened before the
  /// deadline. A run with shared sites does not wait, but is suspended if it lacks its quorum.
  bool wait_for(std::int64_t count, Clock::time_point deadline) const;
  void relay_logs() { simulated_.relay_logs(); }
  /// Null unless the job is the pooled baseline.
  const PooledRows* pooled_rows() const { return simulated_.pooled(); }

 private:
  std::vector<Node> connected() const;
  /// How many of the shared sites are selected.
  std::int64_t selected_count() const;
  void open(const JobConfig& job, bool is_resumed, SiteLinks& links);
  void gather(const JobConfig& job, const std::optional<Checkpoint>& resume, SiteLinks& links);

  const RunControl& control_;
  SharedSites* shared_;  ///< If set, there is no `cluster_`.
  std::int64_t quorum_;
  bool needs_all_;
  std::vector<std::string> selected_;
  SimulatedSites simulated_;
  // After the simulated sites, so that it disconnects before they are killed.
  std::optional<Cluster> simulated_cluster_;
  Cluster* cluster_ = nullptr;
};

}  // namespace weft::job
