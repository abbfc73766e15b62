#pragma once

#include "actors/job/serve/job_queue.hpp"
#include "actors/job/serve/request_codec.hpp"

namespace weft::job {

/// Answers the requests of a coordinator's clients. Not thread-safe. The constructor's arguments
/// must outlive it.
///
/// Any client may submit, and list the jobs. Only a job's submitter and the operators may read its
/// log, or cancel, fetch or delete it.
class JobRequests {
 public:
  JobRequests(const CoordinatorOptions& options, const StateFolder& folder, JobStore& store,
              const JobReader& reader, JobQueue& queue);

  /// As RequestHandler::answer and RequestHandler::closed.
  WireBytes answer(const Requester& client, std::span<const std::uint8_t> request);
  void close(const Requester& client);

 private:
  struct Upload {
    explicit Upload(const std::filesystem::path& parent) : folder(parent) {}

    TemporaryFolder folder;
    /// Its `files` are those that are not complete yet, each with the bytes that it lacks.
    Announcement rest;
  };

  RequestAnswer respond(const Requester& client, const wire::Request& request);
  void begin_upload(const Requester& client, Announcement announcement);
  void check_room(const Announcement& announcement) const;
  void take_piece(const Requester& client, std::string_view bytes);
  RequestAnswer commit(const Requester& client);
  RequestAnswer cancel(const Requester& client, JobNumber id);
  RequestAnswer open_run(const Requester& client, JobNumber id);
  const RunSnapshot& snapshot(const Requester& client) const;

  bool may_manage(const Requester& client, const JobRecord& job) const;
  JobInfo shown_to(const Requester& client, const JobRecord& job) const;
  JobRecord any_job(JobNumber id) const;
  /// Throws unless the client may manage the job.
  JobRecord own_job(const Requester& client, JobNumber id) const;

  const CoordinatorOptions& options_;
  const StateFolder& folder_;
  JobStore& store_;
  const JobReader& reader_;
  JobQueue& queue_;
  std::map<std::uint64_t, Upload> uploads_;  ///< By connection, as are the snapshots.
  std::map<std::uint64_t, RunSnapshot> snapshots_;
};

}  // namespace weft::job
