#include <fmt/format.h>

#include <thread>
#include <utility>
#include <weft/cluster.hpp>
#include <weft/metrics.hpp>
#include <weft/threads.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/signals.hpp"

namespace weft::cli {
namespace {

void check_range(std::string_view flag, double value, double least, double most) {
  if (value >= least && value <= most) return;
  throw Error(fmt::format("{} must be from {} to {}, not {}", flag, least, most, value));
}

SiteSettings with_flags(SiteSettings site, const SiteSettings& flags) {
  if (flags.name) site.name = flags.name;
  if (flags.listen) site.listen = flags.listen;
  if (flags.join) site.join = flags.join;
  if (flags.proxy) site.proxy = flags.proxy;
  if (flags.tls) site.tls = with_tls_flags(site.tls, *flags.tls);
  if (flags.insecure) site.insecure = true;
  if (flags.monitoring.metrics) site.monitoring.metrics = flags.monitoring.metrics;
  if (flags.monitoring.is_public) site.monitoring.is_public = true;
  if (flags.monitoring.logs_json) site.monitoring.logs_json = flags.monitoring.logs_json;
  if (flags.device) site.device = flags.device;
  if (flags.heartbeat_timeout) {
    check_range("--heartbeat-timeout", *flags.heartbeat_timeout,
                SiteSettings::min_heartbeat_timeout, SiteSettings::max_heartbeat_timeout);
    site.heartbeat_timeout = flags.heartbeat_timeout;
  }
  if (flags.threads) {
    check_range("--threads", *flags.threads, 0, SiteSettings::max_threads);
    site.threads = flags.threads;
  }
  return site;
}

ClusterOptions cluster_options(const SiteSettings& site) {
  ClusterOptions options;
  if (site.max_backlog) options.max_backlog = *site.max_backlog;
  if (site.threads) options.threads = *site.threads;
  if (site.heartbeat_timeout) {
    options.heartbeat_timeout = std::chrono::round<std::chrono::milliseconds>(
        std::chrono::duration<double>(*site.heartbeat_timeout));
  }
  return options;
}

/// More than there are cores would wait for each other. Few steps have work for more than eight.
int threads_for_one_job(const SiteSettings& site) {
  return std::min(
      {site.threads.value_or(0) == 0 ? 8 : *site.threads, available_cores(), max_threads});
}

SiteConfig config_of(const SiteSettings& site) {
  if (!site.name && !site.tls)
    throw Error("a node needs --name NAME, or the key name in its --config");
  if (!site.listen && !site.join) {
    throw Error(
        "a node needs --join HOST:PORT or --listen HOST:PORT, or such a key in its --config");
  }
  SiteConfig config = site.published;
  config.name = site.name.value_or("");
  config.listen = site.listen.value_or("");
  config.join = site.join.value_or("");
  config.proxy = site.proxy.value_or("");
  config.tls = site.tls;
  config.insecure = site.insecure;
  config.device = site.device.value_or(cpu());
  return config;
}

}  // namespace

void run_node(const SiteSettings& flags, const std::optional<std::filesystem::path>& config) {
  const SiteSettings settings = with_flags(config ? read_site(*config) : SiteSettings(), flags);
  const Monitoring& monitoring = settings.monitoring;
  if (monitoring.logs_json.value_or(false)) log_as_json();
  const SiteConfig site_config = config_of(settings);

  catch_stop_signals();
  set_threads(threads_for_one_job(settings));
  Cluster cluster(cluster_options(settings));
  const Site site = cluster.serve(site_config);

  std::optional<metrics::Server> server;
  if (monitoring.metrics) {
    const auto is_ready = [&] { return settings.listen || !site.drivers().empty(); };
    server.emplace(*monitoring.metrics, metrics::ServerOptions{is_ready, monitoring.is_public});
  }

  // This line comes first, for a script that reads only one.
  if (settings.listen) say(std::string(listening_prefix) + site.address());
  if (settings.join) say("joining " + *settings.join);
  if (server) say(metrics_notice(server->address()));
  std::vector<std::string> drivers;
  while (stop_signal() == 0) {
    const std::vector<std::string> before = std::exchange(drivers, site.drivers());
    if (settings.join && drivers != before && !drivers.empty()) {
      say(fmt::format("linked to {}", fmt::join(drivers, ", ")));
    }
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace weft::cli
