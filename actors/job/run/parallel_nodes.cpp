#include "actors/job/run/parallel_nodes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <weft/threads.hpp>

#include "actors/job/common/text.hpp"
#include "monitoring/targets.hpp"

namespace weft::job {
namespace {

constexpr std::size_t max_local_nodes = 256;

bool has_remote_nodes(const JobConfig& job) {
  return job.listen || !job.addresses.empty();
}

}  // namespace

ParallelNodes::ParallelNodes(const JobConfig& job, const RunControl& control)
    : control_(control),
      patience_(job.patience),
      ranks_(static_cast<std::size_t>(job.parallel.value().options.nodes())),
      cluster_(job.cluster) {
  std::vector<Node> first;
  if (is_launched()) {
    first = cluster_.launched(control.options().stop);
  } else if (!has_remote_nodes(job)) {
    start_local_nodes();
    return;
  } else if (control.options().device) {
    throw Error("--device is for nodes on this machine; give it to each `weft node` instead");
  }
  if (job.listen) control.info("listening on " + cluster_.listen(*job.listen));
  for (const std::string& address : job.addresses) {
    control.throw_if_stopped();
    try {
      first.push_back(cluster_.connect(address));
    } catch (const Error& error) {
      control.warn(fmt::format("{}; it is tried again", error.what()));
    }
    cluster_.invite(address);
  }
  const std::size_t most = std::max(first.size(), job.addresses.size());
  if (!job.listen && most < ranks_.size()) {
    throw Error(fmt::format(
        "the job needs {}, and has {}{}", counted(std::ssize(ranks_), "node"), most,
        is_launched() ? fmt::format("; rank 0 only drives, so launch {} ranks", ranks_.size() + 1)
                      : ""));
  }
  for (std::size_t i = 0; i < std::min(first.size(), ranks_.size()); ++i)
    ranks_[i] = first[i].name();
}

void ParallelNodes::start_local_nodes() {
  if (ranks_.size() > max_local_nodes) {
    throw Error(
        fmt::format("the job needs {} nodes, and one machine runs at most {}; use a launcher",
                    ranks_.size(), max_local_nodes));
  }
  const RunOptions& options = control_.options();
  const std::optional<Device::Kind> kind =
      options.device ? std::optional(options.device->kind) : std::nullopt;
  const DeviceList devices = list_devices();
  const int first_device = options.device ? options.device->index : 0;
  const int threads = std::max(1, available_cores() / static_cast<int>(ranks_.size()));
  // Only this user's processes can reach such an address.
  std::string links;
  if (!options.site_program.empty()) {
    links = fmt::format("listen = \"same-user:0\"\njoin = {}\n",
                        to_toml(cluster_.listen("same-user:0")));
    // The nodes serve metrics if the driver does, to the same audience.
    if (const std::string own = monitoring::own_metrics_address(); !own.empty()) {
      const std::string host = own.substr(0, own.rfind(':'));
      links += fmt::format("metrics = {}\nmetrics_public = true\n", to_toml(host + ":0"));
    }
  }
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const std::string& name = ranks_[rank] = fmt::format("node-{}", rank);
    const DeviceList::Entry device =
        device_for(first_device + static_cast<int>(rank), kind, devices);
    if (options.site_program.empty()) {
      cluster_.spawn({.name = name,
                      .device = device.device,
                      .limits = {.driver_bytes = whole_memory(devices, device)},
                      .shares_files = true});
    } else {
      processes_.try_emplace(
          name, options.site_program, name,
          "name = " + to_toml(name) + '\n' + links + resources_to_toml(devices, device, threads));
    }
  }
}

void ParallelNodes::supervise() {
  for (auto& [name, process] : processes_) process.supervise();
}

std::vector<Node> ParallelNodes::assign() {
  const std::vector<Node> connected = cluster_.nodes();
  const auto find = [&](const std::string& name) {
    return std::ranges::find(connected, name, &Node::name);
  };
  auto spare = connected.begin();
  std::vector<Node> nodes;
  for (std::string& name : ranks_) {
    if (find(name) == connected.end()) {
      spare = std::find_if(spare, connected.end(), [&](const Node& node) {
        return std::ranges::count(ranks_, node.name()) == 0;
      });
      if (spare == connected.end()) continue;
      if (!name.empty())
        control_.info(fmt::format("{} takes the place of {}", spare->name(), name));
      name = spare->name();
    }
    nodes.push_back(*find(name));
  }
  return nodes;
}

std::vector<Node> ParallelNodes::gather() {
  if (std::exchange(has_gathered_, true)) {
    supervise();
    // A process that has lost its link may hang, and not have ended.
    const std::vector<Node> connected = cluster_.nodes();
    for (auto& [name, process] : processes_) {
      if (std::ranges::count(connected, name, &Node::name) == 0) process.restart();
    }
  }
  const auto start = std::chrono::steady_clock::now();
  for (bool has_said = !processes_.empty();; std::this_thread::sleep_for(poll_interval / 5)) {
    control_.throw_if_stopped();
    supervise();
    std::vector<Node> nodes = assign();
    if (nodes.size() == ranks_.size()) return nodes;
    const std::string missing = counted(std::ssize(ranks_) - std::ssize(nodes), "node");
    if (!std::exchange(has_said, true)) control_.info("waiting for " + missing);
    if (std::chrono::steady_clock::now() - start > patience_) {
      throw Error(fmt::format("the job needs {}, and still lacks {} after parallel.patience",
                              counted(std::ssize(ranks_), "node"), missing));
    }
  }
}

}  // namespace weft::job
