// weft serve: a lasting coordinator.

#include <fmt/format.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <weft/coordinator.hpp>
#include <weft/metrics.hpp>

#include "apps/cli/client_flags.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

/// The flags of `weft serve`. Each flag that is given overrides the same key in its file, or adds
/// to its list.
struct ServeArguments {
  std::optional<std::filesystem::path> config;
  std::optional<std::string> listen;
  std::optional<std::filesystem::path> state;
  std::optional<std::filesystem::path> authority;
  std::optional<std::string> name;
  TlsFiles tls;
  bool insecure = false;
  Monitoring monitoring;
  std::vector<std::string> connect;
  std::vector<std::string> publish;
  std::vector<std::string> operators;
  std::optional<std::uint64_t> submission_bytes;
  std::optional<std::uint64_t> model_bytes;
  std::optional<std::uint64_t> queued_jobs;
  std::optional<std::uint64_t> running_jobs;
  std::optional<std::uint64_t> log_lines;
};

CoordinatorFile coordinator_settings(const ServeArguments& flags) {
  CoordinatorFile file = flags.config ? CoordinatorFile::load(*flags.config) : CoordinatorFile();
  auto& [options, monitoring] = file;
  options.listen = flags.listen.value_or(options.listen);
  options.state = flags.state.value_or(options.state);
  options.authority = flags.authority.value_or(options.authority);
  options.cluster.name = flags.name.value_or(options.cluster.name);
  options.cluster.insecure = options.cluster.insecure || flags.insecure;
  // Unlike override_tls, this leaves the files of the authority's folder to the coordinator.
  std::optional<TlsFiles>& tls = options.cluster.tls;
  for (const auto part : {&TlsFiles::ca, &TlsFiles::cert, &TlsFiles::key, &TlsFiles::crl}) {
    if (!(flags.tls.*part).empty()) (tls ? *tls : tls.emplace()).*part = flags.tls.*part;
  }
  std::ranges::copy(flags.connect, std::back_inserter(options.connect));
  std::ranges::copy(flags.operators, std::back_inserter(options.operators));
  for (const std::string& entry : flags.publish) {
    const std::size_t mark = entry.find('=');
    if (mark == 0 || mark == std::string::npos) {
      throw Error("--publish takes NAME=PATH, not " + quote(entry));
    }
    options.published[entry.substr(0, mark)] = entry.substr(mark + 1);
  }
  CoordinatorLimits& limits = options.limits;
  limits = {flags.submission_bytes.value_or(limits.submission_bytes),
            flags.model_bytes.value_or(limits.model_bytes),
            flags.queued_jobs.value_or(limits.queued_jobs),
            flags.running_jobs.value_or(limits.running_jobs),
            flags.log_lines.value_or(limits.log_lines)};
  if (flags.monitoring.metrics) monitoring.metrics = flags.monitoring.metrics;
  if (flags.monitoring.is_public) monitoring.is_public = true;
  if (flags.monitoring.logs_json) monitoring.logs_json = flags.monitoring.logs_json;
  return file;
}

/// Serves until SIGINT or SIGTERM. The coordinator's lines are printed on this thread, after its
/// address, and so a reader that stalls holds up no job.
void run_serve(const ServeArguments& arguments) {
  constexpr std::size_t most_unprinted = 10'000;
  CoordinatorFile file = coordinator_settings(arguments);
  if (file.monitoring.logs_json.value_or(false)) log_as_json();
  const std::stop_token stop = stop_on_signals();

  std::mutex lines_mutex;
  std::condition_variable_any has_lines;
  std::vector<std::pair<LogLevel, std::string>> lines;
  file.coordinator.on_message = [&](LogLevel level, const std::string& line) {
    const std::scoped_lock lock(lines_mutex);
    if (lines.size() < most_unprinted) lines.emplace_back(level, line);
    has_lines.notify_all();
  };

  std::atomic<bool> is_ready = false;
  std::optional<metrics::Server> server;
  if (const Monitoring& monitoring = file.monitoring; monitoring.metrics) {
    server.emplace(*monitoring.metrics,
                   metrics::ServerOptions{[&] { return is_ready.load(); }, monitoring.is_public});
  }
  const Coordinator coordinator(file.coordinator);
  is_ready = true;
  print_line("listening on " + coordinator.address());
  if (server) print_line(metrics_notice(server->address()));
  while (!stop.stop_requested()) {
    std::unique_lock lock(lines_mutex);
    has_lines.wait(lock, stop, [&] { return !lines.empty(); });
    const auto batch = std::exchange(lines, {});
    lock.unlock();
    for (const auto& [level, line] : batch) {
      level == LogLevel::info ? print_line(line) : log(level, line);
    }
  }
  is_ready = false;
}

void add_limit(CLI::App& serve, const std::string& name, std::optional<std::uint64_t>& target,
               const std::string& help) {
  CLI::Option* option = serve.add_option(name, target, help)->type_name("N");
  option->check(CLI::Range(std::int64_t{1}, std::int64_t{INT64_MAX}).description(""));
}

void add_list(CLI::App& serve, const std::string& name, const std::string& kind,
              std::vector<std::string>& target, const std::string& help) {
  serve.add_option(name, target, help)->type_name(kind)->allow_extra_args(false);
}

}  // namespace

void add_serve(CLI::App& app) {
  const auto flags = std::make_shared<ServeArguments>();
  CLI::App& serve = *app.add_subcommand("serve", "Keep sites joined, and run a queue of jobs");
  add_text(serve, "--listen", "HOST:PORT", flags->listen, "For sites and clients");
  add_text(serve, "--state", "DIR", flags->state, "The folder of the queue and the runs");
  add_text(serve, "--config", "FILE.toml", flags->config, "These settings, in a file");
  add_text(serve, "--name", "NAME", flags->name, "Its name without TLS (default: home)");
  add_text(serve, "--ca", "DIR", flags->authority, "The authority's folder, for enrolment");
  add_security(serve, flags->tls, flags->insecure);
  add_monitoring(serve, flags->monitoring);
  add_list(serve, "--connect", "HOST:PORT", flags->connect, "A site that listens");
  add_list(serve, "--publish", "NAME=PATH", flags->publish, "Test data for jobs' [evaluate]");
  add_list(serve, "--operator", "NAME", flags->operators, "A submitter who may manage all jobs");
  add_limit(serve, "--max-submission-bytes", flags->submission_bytes, "(default: 1 GiB)");
  add_limit(serve, "--max-model-bytes", flags->model_bytes, "(default: 1 GiB)");
  add_limit(serve, "--max-queued-jobs", flags->queued_jobs, "(default: 1000)");
  add_limit(serve, "--max-running-jobs", flags->running_jobs, "(default: 8)");
  add_limit(serve, "--max-log-lines", flags->log_lines, "Kept for a job (default: 10000)");
  serve.footer(R"(Prints "listening on HOST:PORT" once it is ready, and serves until Ctrl-C or
SIGTERM. Sites join it with weft node --join, and weft submit gives it jobs.
When it is started again on the same DIR, also after a crash, the jobs that
were running resume. Give --connect, --publish and --operator once for each.

Examples:
  weft serve --listen 127.0.0.1:7700 --state state
  weft serve --listen 0.0.0.0:7700 --state state --ca ca \
    --tls-cert hub.pem --tls-key hub.key)");
  serve.callback([flags] { run_serve(*flags); });
  add_queue_clients(app);
}

}  // namespace weft::cli
