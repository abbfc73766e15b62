#pragma once

#include <memory>
#include <mutex>
#include <vector>
#include <weft/status.hpp>

namespace weft::actors {

/// Where a driver's jobs say how they are doing, for `weft status`. Thread-safe.
class JobRegistry {
 public:
  /// One job's place on the board, for as long as somebody holds it.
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

  std::shared_ptr<SharedStatus> pin() {
    auto notice = std::make_shared<SharedStatus>();
    const std::lock_guard lock(mutex_);
    std::erase_if(notices_, [](const auto& old) { return old.expired(); });
    notices_.push_back(notice);
    return notice;
  }

  /// In the order that they were pinned.
  std::vector<JobStatus> read() const {
    std::vector<JobStatus> jobs;
    const std::lock_guard lock(mutex_);
    for (const auto& entry : notices_) {
      if (const auto notice = entry.lock()) {
        notice->post([&](const JobStatus& status) { jobs.push_back(status); });
      }
    }
    return jobs;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<SharedStatus>> notices_;
};

}  // namespace weft::actors
