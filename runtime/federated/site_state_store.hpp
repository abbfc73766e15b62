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

/// Stores a site's state between rounds, by job and round: personal layers, control variates, the
/// optimiser's state, and compression residuals. The state survives a lost link and, with a state
/// folder, a restart.
class SiteStateStore {
 public:
  static constexpr std::size_t max_jobs_on_disk = 256;  ///< A further job is refused.
  static constexpr std::size_t max_jobs_in_memory = 8;  ///< A further job evicts the least recent.
  /// The most states that one job may keep. If its coordinator confirms no checkpoint, a round
  /// beyond this limit is refused.
  static constexpr std::size_t max_rounds = 16;

  /// If `state_dir` is empty, the states are held in memory.
  explicit SiteStateStore(std::filesystem::path state_dir) : state_dir_(std::move(state_dir)) {}

  /// Throws if a new job would exceed `max_jobs_on_disk`. `job` must be a key that the site itself
  /// made, and safe as a file name.
  void check_room_for(const std::string& job) const;
  std::optional<Weights> load(const std::string& job, std::int64_t round) const;
  /// Saves a round's state, and deletes the job's states that `state_version` does not need. Waits
  /// until the state is on disk.
  void keep(const std::string& job, std::int64_t round, const Weights& state,
            const StateVersion& state_version);
  /// Saves the model as `model.plan` beside the job's states, for the site's owner. Does nothing
  /// without a state folder.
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
