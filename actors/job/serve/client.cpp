#include <fmt/format.h>

#include <array>
#include <thread>
#include <weft/coordinator_client.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/serve/download.hpp"
#include "actors/job/serve/packed_job.hpp"

namespace weft {
namespace {

namespace wire = job::wire;

constexpr std::chrono::milliseconds follow_interval{200};

void throw_if_called_off(const ClientOptions& options) {
  if (options.stop.stop_requested() || detail::poll_interrupt()) throw Error("it was called off");
}

/// One connection to a coordinator.
class CoordinatorLink {
 public:
  CoordinatorLink(const std::string& address, const ClientOptions& options)
      : options_(options), client_(address, options) {}

  job::RequestAnswer ask(const job::WireBytes& request) {
    throw_if_called_off(options_);
    return job::decode_answer(client_.ask(request));
  }

  /// For a request whose answer has one job.
  job::RequestAnswer ask_about_job(const job::WireBytes& request) {
    job::RequestAnswer answer = ask(request);
    if (answer.jobs.size() != 1) throw Error("the coordinator's answer lacks the job");
    return answer;
  }

  /// The job, and the next lines of its log after number `last`, which this advances.
  job::RequestAnswer read_log(job::JobNumber id, std::int64_t& last) {
    job::RequestAnswer answer = ask_about_job(job::encode_request(wire::CreateReadLog, id, last));
    for (const JobLogLine& line : answer.lines) {
      if (line.number <= last) throw Error("the coordinator's log is out of order");
      last = line.number;
    }
    return answer;
  }

 private:
  const ClientOptions& options_;
  RequestClient client_;
};

void upload_file(CoordinatorLink& link, const std::filesystem::path& file, std::uint64_t size) {
  for (std::uint64_t offset = 0; offset < size;) {
    const std::string bytes =
        job::read_part(file, offset, std::min<std::uint64_t>(job::piece_bytes, size - offset));
    if (bytes.empty()) throw Error(file.string() + " was changed while it was being sent");
    link.ask(job::encode_piece(bytes));
    offset += bytes.size();
  }
}

}  // namespace

std::string_view to_string(JobState state) {
  constexpr std::array<std::string_view, 7> names{"queued", "waiting",  "running",  "finished",
                                                  "failed", "rejected", "cancelled"};
  return names.at(static_cast<std::size_t>(state));
}

CoordinatorClient::CoordinatorClient(std::string address, ClientOptions options)
    : address_(std::move(address)), options_(std::move(options)) {}

JobInfo CoordinatorClient::submit(const Submission& submission) const {
  const job::PackedJob packed(submission);
  CoordinatorLink link(address_, options_);
  link.ask(job::encode_submit(packed.announcement()));
  for (const auto& [kind, bytes] : packed.announcement().files) {
    upload_file(link, packed.source(kind), bytes);
  }
  job::RequestAnswer answer;
  try {
    answer = link.ask_about_job(job::encode_request(wire::CreateCommit));
  } catch (const RequestRefused&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("{}; weft jobs shows whether the job was queued", error.what()));
  }
  for (const JobLogLine& warning : answer.lines) {
    if (submission.on_warning) submission.on_warning(warning.text);
  }
  return answer.jobs[0];
}

std::vector<JobInfo> CoordinatorClient::jobs() const {
  CoordinatorLink link(address_, options_);
  std::vector<JobInfo> jobs;
  for (job::JobNumber last = 0;;) {
    job::RequestAnswer answer = link.ask(job::encode_request(wire::CreateListJobs, last));
    if (answer.jobs.empty()) return jobs;
    for (JobInfo& info : answer.jobs) {
      const job::JobNumber id = job::job_number(info.id);
      if (id <= std::exchange(last, id)) throw Error("the coordinator's jobs are out of order");
      jobs.push_back(std::move(info));
    }
  }
}

JobInfo CoordinatorClient::job(const std::string& id) const {
  const auto request = job::encode_request(wire::CreateGetJob, job::job_number(id));
  return CoordinatorLink(address_, options_).ask_about_job(request).jobs[0];
}

std::vector<JobLogLine> CoordinatorClient::log(const std::string& id) const {
  const job::JobNumber number = job::job_number(id);
  CoordinatorLink link(address_, options_);
  std::vector<JobLogLine> lines;
  for (std::int64_t last = 0;;) {
    const job::RequestAnswer answer = link.read_log(number, last);
    if (answer.lines.empty()) return lines;
    lines.insert(lines.end(), answer.lines.begin(), answer.lines.end());
  }
}

JobInfo CoordinatorClient::wait(const std::string& id, const OnLine& on_line,
                                std::optional<std::chrono::milliseconds> timeout) const {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start);
  };
  const job::JobNumber number = job::job_number(id);
  const Clock::time_point start = Clock::now();
  Clock::time_point answered = start;
  // A first connection that fails is more likely a wrong address than a restart.
  std::optional<CoordinatorLink> link(std::in_place, address_, options_);
  for (std::int64_t last = 0;;) {
    job::RequestAnswer answer;
    try {
      if (!link) link.emplace(address_, options_);
      answer = link->read_log(number, last);
      answered = Clock::now();
    } catch (const RequestRefused&) {
      throw;
    } catch (const Error&) {
      throw_if_called_off(options_);
      if (since(answered) >= options_.request_timeout) throw;
      link.reset();
    }
    for (const JobLogLine& line : answer.lines) {
      if (on_line) on_line(line);
    }
    const bool is_over = link && has_ended(answer.jobs[0].state);
    if (is_over && answer.lines.empty()) return answer.jobs[0];
    if (is_over) continue;
    if (timeout && since(start) >= *timeout) {
      throw Error(fmt::format("job {} has not ended within the timeout, and goes on", id));
    }
    if (answer.lines.empty()) std::this_thread::sleep_for(follow_interval);
  }
}

JobInfo CoordinatorClient::cancel(const std::string& id) const {
  const auto request = job::encode_request(wire::CreateCancelJob, job::job_number(id));
  return CoordinatorLink(address_, options_).ask_about_job(request).jobs[0];
}

JobInfo CoordinatorClient::fetch(const std::string& id, const std::filesystem::path& out) const {
  const auto request = job::encode_request(wire::CreateOpenRun, job::job_number(id));
  CoordinatorLink link(address_, options_);
  const JobInfo info = link.ask_about_job(request).jobs[0];
  job::download_run([&](const job::WireBytes& next) { return link.ask(next); }, out);
  return info;
}

void CoordinatorClient::remove(const std::string& id) const {
  const auto request = job::encode_request(wire::CreateDeleteJob, job::job_number(id));
  CoordinatorLink(address_, options_).ask(request);
}

}  // namespace weft
