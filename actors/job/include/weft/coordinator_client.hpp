// Submitting jobs to a lasting coordinator, and following them: all that `weft submit`, `jobs`,
// `logs`, `cancel`, `fetch` and `delete` do. See docs/serve.md.
//
//     const weft::CoordinatorClient hub("hub.example.org:7700", {.tls = files});
//     const std::string id = hub.submit({.file = "job.toml"}).id;
//     if (hub.wait(id).state == weft::JobState::finished) hub.fetch(id, "runs/a");
//
// Link weft::job. Failures are thrown as an Error, and the coordinator's refusals as a
// RequestRefused.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/log.hpp>
#include <weft/plan.hpp>
#include <weft/requests.hpp>

namespace weft {

enum class JobState : std::uint8_t {
  queued = 0,   ///< It waits for its turn.
  waiting = 1,  ///< It waits for sites, or for their owners' approval, and holds up no other job.
  running = 2,
  finished = 3,
  failed = 4,
  rejected = 5,  ///< A site's owner has rejected it.
  cancelled = 6,
};

/// "queued", "waiting" and so on.
std::string_view to_string(JobState state);

inline bool has_ended(JobState state) {
  return state >= JobState::finished;
}

/// A job that a coordinator holds.
struct JobInfo {
  std::string id;
  std::string name;
  std::string submitter;
  JobState state = JobState::queued;
  /// What it waits for, or why it has ended. Another submitter is not told why a job has ended.
  std::string reason;
  std::string dataset;
  /// Empty until it first starts, unless the job names them. At most the first 1,000.
  std::vector<std::string> sites;
  /// By site: the id of the request that its owner has yet to approve.
  std::map<std::string, std::string> awaiting_approval;
  std::string part;        ///< The baseline, fold or run of a sweep that it is at, if any.
  std::int64_t round = 0;  ///< The last round that is saved, not counting those of baselines.
  std::int64_t rounds = 0;
  std::chrono::sys_seconds submitted;
  std::optional<std::chrono::sys_seconds> ended;
};

struct JobLogLine {
  std::int64_t number = 0;  ///< From 1.
  std::chrono::sys_seconds time;
  LogLevel level = LogLevel::info;
  std::string text;
};

/// A job to submit. Its model, weights, loss and tokenizer are read here, and sent with it.
struct Submission {
  std::filesystem::path file;  ///< A job file.
  /// The text of a job file, if `file` is empty. Its relative paths start at the current folder.
  std::string text;
  std::string name;  ///< For people. By default, the file's name without its extension.
  /// These four are as in JobOverrides.
  std::vector<std::string> set;
  std::vector<std::string> unset;
  std::optional<Plan> model;
  std::optional<Plan> loss;
  /// Gets each warning about the job, such as that a table of it is ignored. May be empty.
  std::function<void(const std::string&)> on_warning;
};

/// Each call makes a connection of its own, and waits for the coordinator. Thread-safe.
class CoordinatorClient {
 public:
  using OnLine = std::function<void(const JobLogLine&)>;

  /// `address` is [NAME@]HOST:PORT. Does not connect yet.
  explicit CoordinatorClient(std::string address, ClientOptions options = {});

  /// Returns once the coordinator has checked the job, and has it safely on its disk.
  JobInfo submit(const Submission& submission) const;
  /// All the coordinator's jobs, the oldest first.
  std::vector<JobInfo> jobs() const;
  JobInfo job(const std::string& id) const;
  /// The lines that the coordinator keeps of the job's log.
  std::vector<JobLogLine> log(const std::string& id) const;
  /// Waits until the job has ended, in any way, and gives `on_line` each line of its log from the
  /// first on. If the connection is lost, as when the coordinator restarts, this tries again for
  /// the options' `request_timeout`. Throws if the job has not ended within `timeout`.
  JobInfo wait(const std::string& id, const OnLine& on_line = {},
               std::optional<std::chrono::milliseconds> timeout = {}) const;
  /// Ends the job for good. Its saved rounds can still be fetched. Throws if it has ended in
  /// another way already.
  JobInfo cancel(const std::string& id) const;
  /// Copies the run's folder into `out`, as it was after its last saved round. Throws, and leaves
  /// `out` as it was, if that would replace a file or the copy fails.
  JobInfo fetch(const std::string& id, const std::filesystem::path& out) const;
  /// Removes an ended job from the coordinator, with its log and its run's folder.
  void remove(const std::string& id) const;

 private:
  std::string address_;
  ClientOptions options_;
};

}  // namespace weft
