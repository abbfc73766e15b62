// weft submit, jobs, logs, cancel, fetch and delete: the clients of weft serve.

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "apps/cli/client_flags.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

/// The arguments of all these commands. Each uses some.
struct QueueArguments {
  ClientFlags coordinator;
  std::string id;
  Submission submission;
  JobOverrides overrides;
  std::filesystem::path out;
  bool waits = false;
  bool as_json = false;
};

std::string utc_text(std::chrono::sys_seconds time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(time.time_since_epoch().count()));
}

void print_log_line(const JobLogLine& line) {
  const char* level =
      std::array{"", "warning: ", "error: "}.at(static_cast<std::size_t>(line.level));
  print_line(fmt::format("{}  {}{}", utc_text(line.time), level, line.text));
}

void require_finished(const JobInfo& job) {
  if (job.state == JobState::finished) return;
  if (job.state == JobState::cancelled) {
    throw Error(fmt::format("job {} was cancelled {}", job.id, job.reason));
  }
  throw Error(fmt::format("job {} {}: {}", job.id,
                          job.state == JobState::rejected ? "was rejected" : "failed", job.reason));
}

nlohmann::ordered_json job_as_json(const JobInfo& job) {
  using Json = nlohmann::ordered_json;
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  const bool is_over = has_ended(job.state);
  return {{"id", job.id},
          {"state", to_string(job.state)},
          {"name", job.name},
          {"submitter", job.submitter},
          {"dataset", job.dataset},
          {"sites", job.sites},
          {"part", text_or_null(job.part)},
          {"round", job.round},
          {"rounds", job.rounds},
          {"waiting_for", text_or_null(is_over ? "" : job.reason)},
          {"awaiting_approval", job.awaiting_approval},
          {"reason", text_or_null(is_over ? job.reason : "")},
          {"submitted", utc_text(job.submitted)},
          {"ended", job.ended ? Json(utc_text(*job.ended)) : Json()}};
}

std::string job_details(const JobInfo& job) {
  if (has_ended(job.state)) return job.reason;
  if (!job.reason.empty())
    return job.part + (job.part.empty() ? "" : ": ") + "waits for " + job.reason;
  if (job.state != JobState::running) return "";
  if (!job.part.empty()) return job.part;
  if (job.sites.size() > 8) return "at " + counted(std::ssize(job.sites), "site");
  return fmt::format("at {}", fmt::join(job.sites, ", "));
}

void run_jobs(const QueueArguments& arguments) {
  const CoordinatorClient client = arguments.coordinator.client();
  const std::vector<JobInfo> jobs =
      arguments.id.empty() ? client.jobs() : std::vector{client.job(arguments.id)};
  if (arguments.as_json) {
    auto list = nlohmann::ordered_json::array();
    for (const JobInfo& job : jobs) list.push_back(job_as_json(job));
    // It is all ASCII, and print_line would escape its escapes.
    std::cout << list.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) << '\n';
    return;
  }
  if (jobs.empty()) return print_line("no jobs");
  Rows rows{{"id", "name", "submitter", "state", "round", "details"}};
  for (const JobInfo& job : jobs) {
    rows.push_back({job.id, job.name, job.submitter, std::string(to_string(job.state)),
                    fmt::format("{}/{}", job.round, job.rounds), job_details(job)});
  }
  print_table(rows);
}

void run_submit(const QueueArguments& arguments) {
  Submission submission = arguments.submission;
  submission.set = arguments.overrides.set;
  submission.unset = arguments.overrides.unset;
  submission.on_warning = [](const std::string& text) { log(LogLevel::warning, text); };
  const CoordinatorClient client = arguments.coordinator.client();
  const std::string id = client.submit(submission).id;
  if (!arguments.waits) return print_line(id);
  print_line(fmt::format("queued as job {}; it goes on if this command is stopped", id));
  const JobInfo job = client.wait(id, print_log_line);
  print_line(id);
  require_finished(job);
}

void run_logs(const QueueArguments& arguments) {
  const CoordinatorClient client = arguments.coordinator.client();
  if (arguments.waits) {
    client.wait(arguments.id, print_log_line);
  } else {
    for (const JobLogLine& line : client.log(arguments.id)) print_log_line(line);
  }
}

void run_cancel(const QueueArguments& arguments) {
  const JobInfo job = arguments.coordinator.client().cancel(arguments.id);
  print_line(fmt::format("job {} is cancelled", job.id));
}

void run_fetch(const QueueArguments& arguments) {
  const JobInfo job = arguments.coordinator.client().fetch(arguments.id, arguments.out);
  print_line(fmt::format("the run of job {} is in {}{}", job.id, arguments.out.string(),
                         job.state == JobState::finished
                             ? ""
                             : fmt::format(", up to its last saved round; the job's state is {}",
                                           to_string(job.state))));
}

void run_delete(const QueueArguments& arguments) {
  arguments.coordinator.client().remove(arguments.id);
  print_line(fmt::format("job {} is deleted", arguments.id));
}

/// Adds a command that calls `run`. `add_own` adds the arguments that it has beside --to.
void add_queue_client(CLI::App& app, const std::string& name, const std::string& help,
                      void (*run)(const QueueArguments&), const std::string& footer,
                      const std::function<void(CLI::App&, QueueArguments&)>& add_own) {
  const auto arguments = std::make_shared<QueueArguments>();
  CLI::App& command = *app.add_subcommand(name, help);
  add_own(command, *arguments);
  add_client_flags(command, arguments->coordinator);
  command.footer(footer);
  command.callback([run, arguments] { run(*arguments); });
}

void add_job_id(CLI::App& command, QueueArguments& arguments) {
  add_text(command, "ID", "", arguments.id, "As weft submit printed it")->required();
}

}  // namespace

CoordinatorClient ClientFlags::client() const {
  const ClusterOptions file = config ? load_link_options(*config) : ClusterOptions();
  return CoordinatorClient(
      address,
      {.tls = override_tls(file.tls, tls), .insecure = file.insecure || insecure, .proxy = proxy});
}

void add_client_flags(CLI::App& command, ClientFlags& flags) {
  add_text(command, "--to", "HOST:PORT", flags.address, "Where weft serve listens")->required();
  add_text(command, "--config", "FILE.toml", flags.config, "A file with a key tls");
  add_text(command, "--proxy", "HOST:PORT", flags.proxy, "An HTTP proxy to connect through");
  add_security(command, flags.tls, flags.insecure);
}

void follow_to_the_end(const CoordinatorClient& client, const std::string& id) {
  require_finished(client.wait(id, print_log_line));
}

void add_queue_clients(CLI::App& app) {
  add_queue_client(
      app, "submit", "Queue a job at a coordinator", run_submit,
      R"(Prints the job's id, alone on the last line. The job's model, weights, loss and
tokenizer are sent with it, and no data is. It runs at the sites that it names,
as in federation.sites = ["north", "south"], or else at all that have joined
and publish its dataset. Over TLS it takes a submitter's certificate.

Example:
  weft submit job.toml --to localhost:7700 --set train.optimizer.lr=0.01)",
      [](CLI::App& command, QueueArguments& arguments) {
        add_text(command, "JOB", "", arguments.submission.file, "A TOML file, as for weft train")
            ->required();
        add_overrides(command, arguments.overrides);
        add_text(command, "--name", "TEXT", arguments.submission.name,
                 "Shown by weft jobs (default: the file's name)");
        command.add_flag("--wait", arguments.waits, "Print its log, and fail unless it finishes");
      });
  add_queue_client(
      app, "jobs", "List a coordinator's jobs, and what each waits for", run_jobs,
      R"(A job is queued, waiting (for sites or their owners), running, finished, failed,
rejected or cancelled.

Example:
  weft jobs --to localhost:7700)",
      [](CLI::App& command, QueueArguments& arguments) {
        add_text(command, "ID", "", arguments.id, "Only this job");
        command.add_flag("--json", arguments.as_json, "Print a JSON list");
      });
  add_queue_client(app, "logs", "Print a submitted job's log", run_logs,
                   "Example:\n  weft logs 3 --to localhost:7700 --follow",
                   [](CLI::App& command, QueueArguments& arguments) {
                     add_job_id(command, arguments);
                     command.add_flag("-f,--follow", arguments.waits, "Until the job has ended");
                   });
  add_queue_client(app, "cancel", "End a submitted job", run_cancel,
                   "Its saved rounds can still be fetched.\n\n"
                   "Example:\n  weft cancel 3 --to localhost:7700",
                   add_job_id);
  add_queue_client(
      app, "fetch", "Copy a submitted job's run from its coordinator", run_fetch,
      "Of a job that has not finished, it copies the rounds that are saved.\n\n"
      "Example:\n  weft fetch 3 --to localhost:7700 --out runs/3",
      [](CLI::App& command, QueueArguments& arguments) {
        add_job_id(command, arguments);
        add_text(command, "--out", "DIR", arguments.out, "A folder that holds no run")->required();
      });
  add_queue_client(app, "delete", "Remove an ended job and its run from a coordinator", run_delete,
                   "This cannot be undone, so fetch the run first.\n\n"
                   "Example:\n  weft delete 3 --to localhost:7700",
                   add_job_id);
}

}  // namespace weft::cli
