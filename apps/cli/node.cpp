#include <fmt/format.h>

#include <atomic>
#include <thread>
#include <utility>
#include <weft/cluster.hpp>
#include <weft/gpu.hpp>
#include <weft/metrics.hpp>
#include <weft/threads.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

/// The flags of `weft node`. Each flag that is given overrides the same key in the site's file.
struct NodeArguments {
  std::optional<std::filesystem::path> config;
  std::optional<std::string> name;
  std::optional<std::string> listen;
  std::optional<std::string> join;
  std::optional<std::string> proxy;
  TlsFiles tls;
  bool insecure = false;
  Monitoring monitoring;
  std::optional<double> heartbeat_timeout;  ///< In seconds.
  std::optional<int> threads;
  std::optional<Device> device;
  /// Whether a launch has started it. It then prints only its address and its log, and ignores the
  /// signals that a launcher sends to every process.
  bool is_supervised = false;
};

void check_range(std::string_view flag, double value, double least, double most) {
  if (value >= least && value <= most) return;
  throw Error(fmt::format("{} must be from {} to {}, not {}", flag, least, most, value));
}

SiteFile with_flags(SiteFile file, const NodeArguments& flags) {
  auto& [site, cluster, monitoring] = file;
  site.name = flags.name.value_or(site.name);
  site.listen = flags.listen.value_or(site.listen);
  site.join = flags.join.value_or(site.join);
  site.proxy = flags.proxy.value_or(site.proxy);
  site.tls = override_tls(site.tls, flags.tls);
  site.insecure = site.insecure || flags.insecure;
  site.device = flags.device.value_or(site.device);
  if (flags.monitoring.metrics) monitoring.metrics = flags.monitoring.metrics;
  if (flags.monitoring.is_public) monitoring.is_public = true;
  if (flags.monitoring.logs_json) monitoring.logs_json = flags.monitoring.logs_json;
  if (const auto seconds = flags.heartbeat_timeout) {
    check_range("--heartbeat-timeout", *seconds, SiteFile::min_heartbeat_seconds,
                SiteFile::max_heartbeat_seconds);
    cluster.heartbeat_timeout =
        std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(*seconds));
  }
  if (flags.threads) {
    check_range("--threads", *flags.threads, 0, SiteFile::max_threads);
    cluster.threads = *flags.threads;
  }
  return file;
}

/// The number of compute threads. More threads than cores would wait for each other. The default is
/// at most eight, since few training steps have enough work for more.
int threads_for_one_job(const ClusterOptions& options) {
  return std::min({options.threads == 0 ? 8 : options.threads, available_cores(), max_threads});
}

void check_complete(const SiteConfig& site) {
  if (site.name.empty() && !site.tls) {
    throw Error("a node needs --name NAME, or the key name in its --config");
  }
  if (site.listen.empty() && site.join.empty()) {
    throw Error(
        "a node needs --join HOST:PORT or --listen HOST:PORT, or such a key in its --config");
  }
}

/// Waits a moment. Throws once the GPU has failed for good, so that the process ends and its
/// supervisor starts it again.
void pause_unless_failed() {
  if (const auto failure = gpu_failure()) throw Error(*failure);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

/// Serves until SIGINT or SIGTERM.
void run_node(const NodeArguments& arguments) {
  SiteFile file =
      with_flags(arguments.config ? SiteFile::load(*arguments.config) : SiteFile(), arguments);
  file.site.on_renewal = print_line;
  const Monitoring& monitoring = file.monitoring;
  if (monitoring.logs_json.value_or(false)) log_as_json();
  check_complete(file.site);
  const bool listens = !file.site.listen.empty();
  const bool joins = !file.site.join.empty();

  if (arguments.is_supervised) ignore_signals();
  const std::stop_token stop = arguments.is_supervised ? std::stop_token() : stop_on_signals();
  set_threads(threads_for_one_job(file.cluster));
  Cluster cluster(file.cluster);

  // The server starts first, since the node gives its address in the handshake with a driver.
  std::atomic<std::shared_ptr<const Site>> started;
  std::optional<metrics::Server> server;
  if (monitoring.metrics) {
    const auto is_ready = [&] {
      const std::shared_ptr<const Site> site = started;
      return site && (listens || !site->drivers().empty());
    };
    server.emplace(*monitoring.metrics, metrics::ServerOptions{is_ready, monitoring.is_public});
  }
  const Site site = cluster.serve(file.site);
  started = std::make_shared<const Site>(site);

  // The address is printed first, for scripts that read only the first line.
  if (listens) print_line("listening on " + site.address());
  while (arguments.is_supervised) pause_unless_failed();
  if (joins) print_line("joining " + file.site.join);
  if (server) print_line(metrics_notice(server->address()));
  std::vector<std::string> drivers;
  while (!stop.stop_requested()) {
    const std::vector<std::string> before = std::exchange(drivers, site.drivers());
    if (joins && drivers != before && !drivers.empty()) {
      print_line(fmt::format("linked to {}", fmt::join(drivers, ", ")));
    }
    pause_unless_failed();
  }
}

}  // namespace

void add_node(CLI::App& app) {
  const auto flags = std::make_shared<NodeArguments>();
  CLI::App& node = *app.add_subcommand("node", "Serve a site's data and compute to a coordinator");
  add_text(node, "--name", "NAME", flags->name, "Letters, digits, '-', '_' or '.'");
  add_text(node, "--listen", "HOST:PORT", flags->listen, "For drivers; port 0 picks a free one");
  add_text(node, "--join", "HOST:PORT", flags->join,
           "A coordinator to dial, whenever there is no link");
  add_text(node, "--proxy", "HOST:PORT", flags->proxy, "An HTTP proxy to join through");
  add_security(node, flags->tls, flags->insecure);
  add_monitoring(node, flags->monitoring);
  add_text(node, "--config", "SITE.toml", flags->config, "The site's datasets and settings");
  node.add_option("--heartbeat-timeout", flags->heartbeat_timeout,
                  "Drop a peer that is silent this long (default: 20)")
      ->type_name("SECONDS");
  node.add_option("--threads", flags->threads,
                  "Threads that compute (default: one for each core it may use)")
      ->type_name("N");
  add_device(node, flags->device, "Where it trains; see weft devices (default: cpu)");
  node.add_flag("--supervised", flags->is_supervised)->group("");  // Hidden: it is for weft launch.
  node.footer(R"(Prints "listening on HOST:PORT" or "joining HOST:PORT" once it is ready, and
serves until Ctrl-C or SIGTERM. Each flag is also a key of SITE.toml, where the
flag wins:
  name = "north"
  join = "hub@hub.example.org:7700"
  state_dir = "state"
  tls = { ca = "ca.pem", cert = "north.pem", key = "north.key" }
  [datasets.digits]
  features = "images.npy"
  labels = "labels.npy"

No job runs on a dataset until you approve it (see weft review), or name its
coordinator in the dataset's table, as in trust = ["hub"].

Examples:
  weft node --config north.toml
  weft node --name bob --listen 127.0.0.1:0)");
  node.callback([flags] { run_node(*flags); });
}

}  // namespace weft::cli
