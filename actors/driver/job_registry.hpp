#pragma once

#include <memory>
#include <mutex>
#include <vector>
#include <weft/status.hpp>

namespace weft::actors {

/// The statuses of a driver's jobs, for `weft status`. Thread-safe.
class JobRegistry {
 public:
  /// One job's status. It stays in the registry for as long as a shared_ptr to it exists.
  class SharedStatus {
   public:
    /// Calls `change(JobStatus&)` under a lock, so it must be quick.
    template <class Change>
    void post(const Change& change) {
      const std::lock_guard lock(mutex_);
      change(status_);
    }

   private:
    std::mutex mutex_;
    JobStatus status_;
  };

  /// Adds an empty status for a new job.
  std::shared_ptr<SharedStatus> pin() {
    auto shared = std::make_shared<SharedStatus>();
    const std::lock_guard lock(mutex_);
    std::erase_if(statuses_, [](const auto& old) { return old.expired(); });
    statuses_.push_back(shared);
    return shared;
  }

  /// Copies the statuses, in the order that they were added.
  std::vector<JobStatus> read() const {
    std::vector<JobStatus> jobs;
    const std::lock_guard lock(mutex_);
    for (const auto& entry : statuses_) {
      if (const auto shared = entry.lock()) {
        shared->post([&](const JobStatus& status) { jobs.push_back(status); });
      }
    }
    return jobs;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<SharedStatus>> statuses_;
};

}  // namespace weft::actors
