#pragma once

// The parts of JobQueue that its dispatcher and its jobs' threads share.

#include "actors/job/run/shared_sites.hpp"
#include "actors/job/serve/job_queue.hpp"

namespace weft::job {

/// A job in the queue. The queue's mutex guards it.
struct JobQueue::Entry {
  JobRecord record;  ///< As it is in the store.
  /// What it waits for, if that is sites or approval. Otherwise whose turn it waits for, if any.
  std::string waits_for;
  bool is_waiting = false;  ///< Whether `waits_for` is sites or approval.
  std::map<std::string, std::string> awaiting_approval;
  std::string part;
  bool has_turn = false;
  std::optional<Clock::time_point> lacks_sites_since;
  Clock::time_point unloaded_until;
  int interruptions = 0;
  std::shared_ptr<Attempt> attempt;
};

/// One call of weft::run for a job, on a thread of its own. It starts with the job's turn.
class JobQueue::Attempt final : public SharedSites {
 public:
  struct Outcome {
    /// `queued` if the run was stopped, or was interrupted by the loss of a site.
    JobState state = JobState::queued;
    std::string reason;
    bool lost_sites = false;
  };

  /// Needs the queue's lock. The destructor waits for the thread, which takes that lock until it
  /// has an outcome.
  Attempt(JobQueue& queue, Entry& job);

  void stop() { stop_.request_stop(); }
  /// By site, the requests that await approval now.
  std::map<std::string, std::string> requests() const;

  // These need the queue's lock.
  bool wants_turn() const { return wants_turn_; }
  const std::optional<Outcome>& outcome() const { return outcome_; }

  std::vector<Node> nodes() const override;
  std::int64_t count() const override { return std::ssize(record_.info.sites); }
  void configure(FederationOptions& options) override;
  void take_turn() override;
  [[noreturn]] void suspend(const std::string& reason) override;
  void note_failure(const std::string& reason, bool ends_if_rejected) override;

 private:
  /// Shared with the schedulers, which must not wait for the queue's lock.
  struct Requests {
    std::mutex mutex;
    std::map<std::string, std::string> by_site;
  };

  /// The library's warnings that the job has caused on any thread, until they are in its log.
  struct Warnings {
    std::mutex mutex;
    std::vector<std::string> lines;
  };

  Outcome run_to_end();
  Outcome outcome_of(const RunResult& result);
  RunResult run_job();
  void note_round(const RoundReport& report, const Job& job);
  void note_progress(std::int64_t round);
  void log(LogLevel level, const std::string& line);
  void log_warnings();

  JobQueue& queue_;
  Entry& job_;
  const JobRecord record_;  ///< As it was at the start.
  const std::shared_ptr<Requests> requests_ = std::make_shared<Requests>();
  const std::shared_ptr<Warnings> warnings_ = std::make_shared<Warnings>();
  std::vector<Node> nodes_at_start_;
  std::stop_source stop_;
  std::optional<std::int64_t> working_on_;  ///< The round of the current baseline, fold or run.
  Outcome when_stopped_;                    ///< Says why, if the attempt has stopped itself.
  bool wants_turn_ = false;
  std::optional<Outcome> outcome_;
  std::jthread thread_;
};

}  // namespace weft::job
