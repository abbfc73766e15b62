// A lasting coordinator with a queue of jobs: all that `weft serve` does, for a program of your
// own. See docs/serve.md.
//
//     const weft::Coordinator hub({.listen = "127.0.0.1:7700", .state = "state"});
//
// Link weft::job. The library prints nothing and handles no signal.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>
#include <weft/cluster.hpp>
#include <weft/coordinator_client.hpp>
#include <weft/site_file.hpp>

namespace weft {

/// Each must be at least 1.
struct CoordinatorLimits {
  std::uint64_t submission_bytes = std::uint64_t{1} << 30;  ///< Of a job's files together.
  std::uint64_t model_bytes = std::uint64_t{1} << 30;       ///< Of a model's weights.
  std::uint64_t queued_jobs = 1000;  ///< Jobs that have not ended, or are being uploaded.
  std::uint64_t running_jobs = 8;
  std::uint64_t log_lines = 10'000;  ///< A job's log keeps this many of its latest lines.
};

struct CoordinatorOptions {
  std::string listen;           ///< HOST:PORT, for sites and clients. Port 0 picks a free one.
  std::filesystem::path state;  ///< The folder of the queue and the runs. It is made if need be.
  /// The certificate authority's folder, for enrolment. May be empty. Its ca.pem and crl.pem are
  /// the defaults of `cluster.tls`.
  std::filesystem::path authority;
  ClusterOptions cluster;
  /// The [NAME@]HOST:PORT of each site that listens, and does not join.
  std::vector<std::string> connect;
  /// The files and folders that a job's [evaluate] may use, by the name that it gives for each.
  std::map<std::string, std::filesystem::path> published;
  /// The submitters who may also read, cancel, fetch and delete the jobs of others.
  std::vector<std::string> operators;
  CoordinatorLimits limits;
  /// Gets a line whenever a job is submitted, starts, waits or ends. It is called on the
  /// coordinator's threads, one call at a time, and must not call the coordinator or throw. If it
  /// is empty, the lines go to the handler of <weft/log.hpp>.
  std::function<void(LogLevel, const std::string&)> on_message;
};

/// The settings in the file of `weft serve --config`.
struct CoordinatorFile {
  CoordinatorOptions coordinator;
  Monitoring monitoring;

  /// Checks every key. An Error names the file, the line and the key.
  static CoordinatorFile load(const std::filesystem::path& file);
};

/// Keeps sites joined, and runs the jobs that CoordinatorClients submit, on threads of its own.
class Coordinator {
 public:
  /// Listens, and goes on with the jobs in `state` that have not ended. Throws an Error if it
  /// cannot, or if another coordinator uses that folder.
  explicit Coordinator(const CoordinatorOptions& options);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  /// Stops the running jobs, and waits for their threads. The next coordinator resumes them.
  ~Coordinator();

  /// HOST:PORT, with the port that was picked.
  const std::string& address() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
