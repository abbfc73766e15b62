#pragma once

#include <chrono>
#include <future>
#include <list>

#include "actors/job/serve/job_store.hpp"

namespace weft::job {

/// The sites that are joined to a coordinator, and the datasets that each publishes. It never waits
/// for a site. Not thread-safe.
class SiteDirectory {
 public:
  using Clock = std::chrono::steady_clock;

  /// `earlier` are the sites that were joined when the last coordinator ended. They are expected
  /// back for a minute, which is more than a site's longest pause between two attempts.
  explicit SiteDirectory(SiteDatasets earlier);

  /// Takes note of the connected nodes, and asks each new one for its datasets, on a thread. The
  /// destructor waits for those threads, so destroy the cluster first.
  void refresh(const std::vector<Node>& nodes);

  bool is_joined(const std::string& site) const { return joined_.contains(site); }
  /// The joined sites, sorted.
  std::vector<std::string> names() const;
  /// All that they publish.
  std::set<std::string> datasets() const;
  /// Sorted by name.
  std::vector<std::string> publishing(const std::string& dataset) const;
  /// The sites that are likely to publish the dataset in a moment.
  std::vector<std::string> expected(const std::string& dataset) const;
  /// What the next coordinator should expect.
  SiteDatasets to_remember() const;

 private:
  using Datasets = std::set<std::string>;

  struct Joined {
    Node node;
    Clock::time_point since;
    std::future<Datasets> answer;  ///< Valid until it has been moved to `datasets`.
    Datasets datasets;
  };

  std::map<std::string, Joined> joined_;
  std::list<std::future<Datasets>> abandoned_;  ///< The questions to sites that have left.
  SiteDatasets returning_;
  Clock::time_point started_ = Clock::now();
};

}  // namespace weft::job
