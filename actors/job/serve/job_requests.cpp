#include "actors/job/serve/job_requests.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

constexpr std::int64_t entries_in_answer = 200;
/// An upload leaves this much of the disk free, for the queue and the running jobs.
constexpr std::uint64_t spare_disk_bytes = std::uint64_t{64} << 20;

/// The message without the place of an upload, which means nothing to its submitter.
std::string without_folder(std::string message, const std::filesystem::path& folder) {
  const std::string prefix = (folder / "").string();
  for (auto at = message.find(prefix); at != std::string::npos; at = message.find(prefix, at)) {
    message.erase(at, prefix.size());
  }
  return message;
}

}  // namespace

JobRequests::JobRequests(const CoordinatorOptions& options, const StateFolder& folder,
                         JobStore& store, const JobReader& reader, JobQueue& queue)
    : options_(options), folder_(folder), store_(store), reader_(reader), queue_(queue) {}

WireBytes JobRequests::answer(const Requester& client, std::span<const std::uint8_t> request) {
  try {
    return encode_answer(respond(client, decode_request(request)));
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error("the coordinator cannot use its disk: " + error.code().message());
  }
}

void JobRequests::close(const Requester& client) {
  uploads_.erase(client.connection);
  snapshots_.erase(client.connection);
}

RequestAnswer JobRequests::respond(const Requester& client, const wire::Request& request) {
  RequestAnswer answer;
  if (const auto* submit = request.body_as_Submit()) {
    begin_upload(client, decode_submit(*submit));
  } else if (const auto* piece = request.body_as_Piece()) {
    take_piece(client,
               {reinterpret_cast<const char*>(piece->bytes()->data()), piece->bytes()->size()});
  } else if (request.body_as_Commit() != nullptr) {
    answer = commit(client);
  } else if (const auto* list = request.body_as_ListJobs()) {
    for (const JobRecord& job : store_.list(list->after(), entries_in_answer)) {
      answer.jobs.push_back(shown_to(client, job));
    }
  } else if (const auto* get = request.body_as_GetJob()) {
    answer.jobs = {shown_to(client, any_job(get->job()))};
  } else if (const auto* log = request.body_as_ReadLog()) {
    // The job is read first, so that one that has ended comes with the last line of its log.
    answer.jobs = {shown_to(client, own_job(client, log->job()))};
    answer.lines = store_.log(log->job(), log->after(), entries_in_answer);
  } else if (const auto* stop = request.body_as_CancelJob()) {
    answer = cancel(client, stop->job());
  } else if (const auto* removal = request.body_as_DeleteJob()) {
    queue_.remove(own_job(client, removal->job()).id);
  } else if (const auto* open = request.body_as_OpenRun()) {
    answer = open_run(client, open->job());
  } else if (const auto* listing = request.body_as_ListFiles()) {
    const std::vector<RunFileEntry>& files = snapshot(client).files();
    answer.files.assign(files.begin() + std::min<std::int64_t>(listing->first(), std::ssize(files)),
                        files.end());
  } else if (const auto* read = request.body_as_ReadFile()) {
    const RunSnapshot& run = snapshot(client);
    if (read->file() >= run.files().size() || read->offset() > run.files()[read->file()].bytes) {
      throw Error("the run has no such file, or the file no such offset");
    }
    const RunFileEntry& file = run.files()[read->file()];
    answer.bytes = read_part(run.path_of(file), read->offset(),
                             std::min<std::uint64_t>(piece_bytes, file.bytes - read->offset()));
  } else {
    throw Error("the coordinator does not know this request; it needs a later version of Weft");
  }
  return answer;
}

void JobRequests::begin_upload(const Requester& client, Announcement announcement) {
  uploads_.erase(client.connection);
  check_room(announcement);
  reader_.check_text(announcement.job);
  for (const auto& [kind, bytes] : announcement.files) {
    if (bytes == 0) throw Error(fmt::format("the file of {} is empty", carried_keys.at(kind).key));
  }
  uploads_.try_emplace(client.connection, folder_.temporary()).first->second.rest =
      std::move(announcement);
}

void JobRequests::check_room(const Announcement& announcement) const {
  const CoordinatorLimits& limits = options_.limits;
  if (queue_.size() + uploads_.size() >= limits.queued_jobs) {
    throw Error(
        fmt::format("the queue is full: the coordinator's limit is {} that have not ended "
                    "(limits.queued_jobs). "
                    "Submit the job once one has ended, or cancel one",
                    counted(static_cast<std::int64_t>(limits.queued_jobs), "job")));
  }
  // As a double, the sum cannot overflow.
  const auto bytes_of = [](const Announcement& submission) {
    double sum = 0;
    for (const auto& file : submission.files) sum += static_cast<double>(file.bytes);
    return sum;
  };
  double bytes = bytes_of(announcement) + static_cast<double>(announcement.job.text.size());
  if (bytes > static_cast<double>(limits.submission_bytes)) {
    throw Error(fmt::format(
        "the submission is too large: it has {:.0f} bytes, and the coordinator's limit is {} "
        "(limits.submission_bytes)",
        bytes, limits.submission_bytes));
  }
  for (const auto& [connection, upload] : uploads_) bytes += bytes_of(upload.rest);
  if (bytes + spare_disk_bytes >
      static_cast<double>(std::filesystem::space(folder_.path()).available)) {
    throw Error(
        "the coordinator's disk has no room for the submission; weft delete frees that of "
        "an ended job");
  }
}

void JobRequests::take_piece(const Requester& client, std::string_view bytes) {
  // Taken out meanwhile, so that any failure ends the upload.
  auto upload = uploads_.extract(client.connection);
  if (!upload) throw Error("no submission is being uploaded");
  std::vector<Announcement::File>& files = upload.mapped().rest.files;
  if (files.empty() || bytes.size() > files.front().bytes) {
    throw Error("the submission has more bytes than it announced");
  }
  append_to(upload.mapped().folder.path() / carried_keys.at(files.front().kind).file, bytes);
  files.front().bytes -= bytes.size();
  if (files.front().bytes == 0) files.erase(files.begin());
  uploads_.insert(std::move(upload));
}

RequestAnswer JobRequests::commit(const Requester& client) {
  const auto upload = uploads_.extract(client.connection);
  if (!upload) throw Error("no submission is being uploaded");
  const auto& [job, missing] = upload.mapped().rest;
  if (!missing.empty()) throw Error("the submission has fewer bytes than it announced");
  const std::filesystem::path& files = upload.mapped().folder.path();
  CheckedJob checked;
  try {
    checked = reader_.check(job, files);
  } catch (const Error& error) {
    throw Error(without_folder(error.what(), files));
  }
  if (const auto warning = queue_.warning_for(checked)) checked.warnings.push_back(*warning);
  RequestAnswer answer{.jobs = {queue_.add(job, checked, client.name, files)}};
  for (const std::string& warning : checked.warnings) {
    answer.lines.push_back({.level = LogLevel::warning, .text = warning});
  }
  return answer;
}

RequestAnswer JobRequests::cancel(const Requester& client, JobNumber id) {
  queue_.cancel(own_job(client, id).id, client.name);
  const JobInfo job = any_job(id).info;
  if (job.state != JobState::cancelled) {
    throw Error(fmt::format("job {} has ended already: its state is {}", id, to_string(job.state)));
  }
  return {.jobs = {job}};
}

RequestAnswer JobRequests::open_run(const Requester& client, JobNumber id) {
  snapshots_.erase(client.connection);
  const JobInfo job = shown_to(client, own_job(client, id));
  const RunSnapshot& run = snapshots_
                               .try_emplace(client.connection, folder_.run(id), folder_.temporary(),
                                            job.state == JobState::finished)
                               .first->second;
  if (run.files().empty()) {
    throw Error(
        fmt::format("job {} has saved no round, so there is nothing to fetch; its state is {}", id,
                    to_string(job.state)));
  }
  return {.jobs = {job}};
}

const RunSnapshot& JobRequests::snapshot(const Requester& client) const {
  const auto found = snapshots_.find(client.connection);
  if (found == snapshots_.end()) throw Error("no run is open");
  return found->second;
}

bool JobRequests::may_manage(const Requester& client, const JobRecord& job) const {
  // Without TLS a name is only a claim, so it could protect nothing.
  if (!options_.cluster.tls) return true;
  return client.authenticated &&
         (client.role == CertificateRole::coordinator || client.name == job.info.submitter ||
          std::ranges::count(options_.operators, client.name) > 0);
}

JobInfo JobRequests::shown_to(const Requester& client, const JobRecord& job) const {
  JobInfo info = queue_.describe(job);
  if (has_ended(info.state) && !may_manage(client, job)) info.reason.clear();
  return info;
}

JobRecord JobRequests::any_job(JobNumber id) const {
  std::optional<JobRecord> job = store_.find(id);
  if (!job) throw Error(fmt::format("there is no job {}; weft jobs lists them", id));
  return std::move(*job);
}

JobRecord JobRequests::own_job(const Requester& client, JobNumber id) const {
  JobRecord job = any_job(id);
  if (!may_manage(client, job)) {
    throw Error(fmt::format(
        "job {} belongs to {}; only its submitter and the coordinator's operators may do that", id,
        job.info.submitter));
  }
  return job;
}

}  // namespace weft::job
