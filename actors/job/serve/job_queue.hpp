#pragma once

#include <condition_variable>
#include <thread>

#include "actors/job/serve/job_store.hpp"
#include "actors/job/serve/site_directory.hpp"

namespace weft::job {

/// "north, south", with at most the first 20.
std::string some_names(const std::vector<std::string>& names);

/// Runs a coordinator's jobs, each on a thread of its own.
///
/// A job trains only during its turn, in which no other job uses any of its sites. A thread of the
/// queue gives out the turns, in the order of the jobs' ids. A job that lacks sites has no thread,
/// and one that awaits approval gives up its turn, so neither holds up another. Thread-safe.
class JobQueue {
 public:
  /// A job fails once the coordinator has died this often during its turn, with no round saved in
  /// between. From the second time on it runs alone, so that no other job fails with it.
  static constexpr std::int64_t max_crashes = 5;
  /// A job fails once it has lost sites this often, with no round saved in between.
  static constexpr int max_interruptions = 10;
  /// A job that awaits approval keeps its model in memory. Any beyond this number are unloaded, and
  /// ask their sites again every few minutes.
  static constexpr std::size_t max_loaded_awaiting = 32;

  /// Goes on with the store's jobs that have not ended. The arguments must outlive the queue.
  JobQueue(const CoordinatorOptions& options, const StateFolder& folder, JobStore& store,
           const JobReader& reader, const Cluster& cluster, SiteDirectory& directory);
  JobQueue(const JobQueue&) = delete;
  JobQueue& operator=(const JobQueue&) = delete;
  /// Stops the jobs so that they can be resumed, and waits for their threads.
  ~JobQueue();

  /// As JobStore::add.
  JobInfo add(const JobText& text, const CheckedJob& checked, const std::string& submitter,
              const std::filesystem::path& files);
  /// Does nothing if the job has ended. The job's thread may still be running when this returns.
  void cancel(JobNumber id, const std::string& by);
  /// Removes a job. Throws unless it has ended, and its thread has too.
  void remove(JobNumber id);

  /// A warning if the job's dataset or one of its sites looks mistyped.
  std::optional<std::string> warning_for(const CheckedJob& checked) const;
  /// How many jobs have not ended.
  std::size_t size() const;
  /// A stored job, with what it is doing now.
  JobInfo describe(const JobRecord& stored) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry;
  class Attempt;

  // All of these need the lock. One that throws has failed to write to the store.
  void dispatch();
  /// Ends or requeues a job whose thread has returned.
  void conclude(Entry& job);
  void note_approvals(Entry& job, std::size_t& loaded_awaiting);
  /// The sites with which the job can go on now. Otherwise notes what it waits for, or fails it.
  std::optional<std::vector<std::string>> find_sites(Entry& job);
  /// What the joined sites publish, if none has the dataset. Or, for a job that names `sites` of
  /// which some have not joined, what the other joined sites are called. Otherwise empty.
  std::string hint_for(const std::string& dataset, const std::vector<std::string>& sites) const;
  void give_turn(Entry& job, std::vector<std::string> sites);
  void end(Entry& job, JobState state, const std::string& reason);
  void wait_for(Entry& job, const std::string& what);
  /// Stores `changed` and a line of the job's log, and then makes it the job's record.
  void store(Entry& job, const JobRecord& changed, LogLevel level, const std::string& line);
  void announce(const Entry& job, LogLevel level, const std::string& line) const;
  void record_metrics() const;

  void dispatch_until(const std::stop_token& stop);

  const CoordinatorOptions& options_;
  const StateFolder& folder_;
  JobStore& store_;
  const JobReader& reader_;
  const Cluster& cluster_;

  mutable std::mutex mutex_;
  SiteDirectory& directory_;
  SiteDatasets stored_sites_;
  /// The jobs that have not ended, and cancelled ones whose threads have not.
  std::map<JobNumber, std::unique_ptr<Entry>> jobs_;
  std::map<JobState, std::int64_t> ended_;  ///< How many the store has.
  std::condition_variable_any turn_given_;
  std::condition_variable_any work_to_do_;
  bool has_work_ = true;
  std::jthread dispatcher_;
};

}  // namespace weft::job
