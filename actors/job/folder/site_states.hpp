#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace weft::job {

/// The `state_dir` of each simulated site, under sites/ in a run's folder.
///
/// A new run's sites keep their state beside an older run's, under another job's id. The older
/// state is removed once the new run has saved a round. If the new run ends without saving one, the
/// new state is removed.
class SiteStates {
 public:
  SiteStates(std::filesystem::path folder, bool is_new_run);
  SiteStates(const SiteStates&) = delete;
  SiteStates& operator=(const SiteStates&) = delete;
  /// The sites must have stopped before this is called.
  ~SiteStates();

  /// Returns the folder of a site that keeps state in this run, and records that it is in use.
  std::filesystem::path state_dir(const std::string& site);
  /// Removes the older run's state. Call this once the new run has saved a round.
  void drop_old_run();

 private:
  struct OldSite {
    std::vector<std::filesystem::path> jobs;
    std::uintmax_t audit_bytes = 0;
  };

  std::filesystem::path folder_;
  bool is_saved_;
  std::map<std::string, OldSite> old_;
  std::set<std::string> in_use_;
};

/// The whole models that the simulated sites of a job with personal weights have written under
/// `folder`, in the order of the sites' names.
std::vector<std::filesystem::path> site_models(const std::filesystem::path& folder);

}  // namespace weft::job
