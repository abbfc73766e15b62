#include "actors/job/launch/launched_node.hpp"

#include <fmt/format.h>

#include <weft/threads.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {
namespace {

std::string rank_resources(const LaunchOptions& options, const RankInfo& rank,
                           bool has_driver_here) {
  static const DeviceList devices = list_devices();  // Once, since it loads the GPU driver.
  const int threads = options.threads > 0
                          ? options.threads
                          : share_of_cores(rank, has_driver_here, available_cores());
  return resources_to_toml(devices, device_for(rank.local_rank, options.device, devices), threads);
}

std::string links_to_toml(const TlsFiles& tls, const actors::LinkEnds& ends,
                          const actors::LaunchState& driver) {
  std::string text = fmt::format(
      "listen = {}\njoin = {}\npeers = [\"*\"]\ntls = {{ ca = {}, cert = {}, key = {} }}\n",
      to_toml(actors::Address{.host = ends.local}.where()),
      to_toml(actors::Address{.host = ends.remote, .port = driver.port}.where()),
      to_toml(tls.ca.string()), to_toml(tls.cert.string()), to_toml(tls.key.string()));
  if (driver.metrics == actors::NodeMetrics::loopback) text += "metrics = \"127.0.0.1:0\"\n";
  if (driver.metrics == actors::NodeMetrics::everyone) {
    text += "metrics = \"0.0.0.0:0\"\nmetrics_public = true\n";
  }
  return text;
}

}  // namespace

LaunchedNode::LaunchedNode(const LaunchOptions& options, const RankInfo& rank,
                           const std::string& secret, const actors::LinkEnds& ends,
                           const actors::LaunchState& driver)
    : certificate_(secret, {actors::rank_name(rank.rank), actors::Role::node}),
      process_(options.node_program, actors::rank_name(rank.rank),
               links_to_toml(certificate_.files(), ends, driver) +
                   rank_resources(options, rank, ends.is_one_machine())) {}

}  // namespace weft::job
