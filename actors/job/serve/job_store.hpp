#pragma once

#include <map>
#include <mutex>
#include <set>

#include "actors/job/serve/database.hpp"
#include "actors/job/serve/state_folder.hpp"
#include "actors/job/serve/submitted_job.hpp"

namespace weft::job {

/// A job's row in the database, without its text.
struct JobRecord {
  JobNumber id = 0;
  /// The state of a job that has not ended is `running` while it has its turn, and else `queued`.
  JobInfo info;
  SiteNeeds needs;
  /// The sites that the job has gone on without. A resume does not wait for them.
  std::vector<std::string> absent;
  /// The sites that any of its saved rounds went without.
  std::vector<std::string> missed;
  /// How often the coordinator has died during the job's turn, since the job last saved a round.
  std::int64_t crashes = 0;
};

/// By site, the datasets that it publishes.
using SiteDatasets = std::map<std::string, std::set<std::string>>;

/// A coordinator's jobs and their logs, in SQLite. Each change is on the disk when its call
/// returns, and a call that throws changes nothing. Thread-safe.
class JobStore {
 public:
  /// A longer line of a log, or reason, is cut short.
  static constexpr std::size_t max_line_bytes = 4000;

  /// Throws if the database is damaged, or is that of a later version of Weft.
  JobStore(const StateFolder& folder, std::uint64_t max_log_lines);

  /// Adds a job, and moves its uploaded files to their place. No id is ever used twice.
  JobRecord add(const JobText& text, const CheckedJob& checked, const std::string& submitter,
                const std::filesystem::path& files);
  /// Stores all but the record's needs, and appends `line` to its log unless that is empty.
  void update(const JobRecord& job, LogLevel level, const std::string& line);
  /// Removes a job, its log and its folder.
  void remove(JobNumber id);

  std::optional<JobRecord> find(JobNumber id);
  JobText text(JobNumber id);
  /// The first `count` jobs with ids above `after`.
  std::vector<JobRecord> list(JobNumber after, std::int64_t count);
  std::vector<JobRecord> unended();
  /// How many jobs have ended in each way.
  std::map<JobState, std::int64_t> count_ended();
  /// The first `count` lines with numbers above `after`.
  std::vector<JobLogLine> log(JobNumber id, std::int64_t after, std::int64_t count);

  /// The sites that were joined when they were last stored.
  SiteDatasets sites();
  void store_sites(const SiteDatasets& sites);

 private:
  std::vector<JobRecord> select(std::string_view condition,
                                std::initializer_list<Database::Value> values);
  void append(JobNumber id, LogLevel level, const std::string& line);
  void finish_removals();

  const StateFolder& folder_;
  std::int64_t max_log_lines_;
  std::mutex mutex_;
  Database database_;
};

}  // namespace weft::job
