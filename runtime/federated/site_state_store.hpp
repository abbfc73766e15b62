#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "runtime/federated/method.hpp"

namespace weft::detail {

/// What a site carries from round to round, by job and round: personal layers, control variates,
/// and what compression has left over. It outlasts links and, in a folder, the process.
class SiteStateStore {
 public:
  static constexpr std::size_t max_jobs_on_disk = 256;  ///< One more is refused.
  static constexpr std::size_t max_jobs_in_memory = 8;  ///< One more replaces the least recent.
  /// Of one job. If its coordinator confirms no checkpoint, a round beyond these is refused.
  static constexpr std::size_t max_rounds = 16;

  /// Without a folder they are held in memory.
  explicit SiteStateStore(std::filesystem::path state_dir) : state_dir_(std::move(state_dir)) {}

  /// Throws if the job is one too many. `job` is a name that the site has made, fit for a file.
  void check_room_for(const std::string& job) const;
  std::optional<Weights> load(const std::string& job, std::int64_t round) const;
  /// Also forgets the job's states that are outside the lineage. Waits for the disk.
  void keep(const std::string& job, std::int64_t round, const Weights& state,
            const StateVersion& state_version);
  /// Leaves a model beside a job's states, for the site's owner. Does nothing without a folder.
  void publish(const std::string& job, const Plan& model) const;

 private:
  using States = std::map<std::int64_t, Weights>;

  std::filesystem::path folder_of(const std::string& job) const {
    return state_dir_ / "jobs" / job;
  }
  void keep_in_memory(const std::string& job, std::int64_t round, const Weights& state,
                      const StateVersion& state_version);
  void keep_on_disk(const std::string& job, std::int64_t round, const Weights& state,
                    const StateVersion& state_version) const;

  std::filesystem::path state_dir_;
  std::list<std::pair<std::string, States>> held_;  ///< The most recent first.
};

}  // namespace weft::detail
