// Cluster::launched: the driver's side of a launch. actors/job/launch/ has the other side.

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <weft/metrics.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/net/launch_messages.hpp"
#include "actors/net/secret_certificate.hpp"
#include "monitoring/instruments.hpp"
#include "monitoring/targets.hpp"
#include "runtime/base/interrupt.hpp"

namespace weft {
namespace {

/// Empty unless this process is launched.
std::string launch_address() {
  const char* address = std::getenv(actors::launch_variable);
  return address != nullptr ? address : "";
}

}  // namespace

bool is_launched() {
  return !launch_address().empty();
}

namespace actors {

/// A cluster's connection to the `weft` process that launched it. The nodes run while it lasts.
class LaunchedDriver {
 public:
  explicit LaunchedDriver(const Identity& driver)
      : socket_(dial()), offer_(read_offer()), certificate_(offer_.secret, driver) {
    if (offer_.metrics.empty() || !monitoring::own_metrics_address().empty()) return;
    metrics_.emplace(offer_.metrics, metrics::ServerOptions{.is_public = offer_.metrics_public});
  }
  LaunchedDriver(const LaunchedDriver&) = delete;
  LaunchedDriver& operator=(const LaunchedDriver&) = delete;
  /// Closing would not be enough, since a forked child may hold the socket too.
  ~LaunchedDriver() { shutdown(socket_.descriptor(), SHUT_RDWR); }

  const LaunchOffer& offer() const { return offer_; }
  const TlsFiles& tls() const { return certificate_.files(); }

  /// Has each rank start a node that joins at this port. They serve metrics if this process does.
  void request_nodes(std::uint16_t port) const {
    LaunchState state{port};
    if (const std::string own = monitoring::own_metrics_address(); !own.empty()) {
      const bool is_private = Address::parse("use", own).is_loopback();
      state.metrics = is_private ? NodeMetrics::loopback : NodeMetrics::everyone;
    }
    socket_.write(state.line(), {});
  }

 private:
  static Socket dial() {
    if (!is_launched()) {
      throw Error(
          "this program was not launched, so it has no launched nodes; start it as `weft launch -n "
          "N PROGRAM`, or as `weft launch PROGRAM` under srun, mpirun or torchrun");
    }
    try {
      const Address address = Address::parse("connect to", launch_address());
      if (address.host != Address::same_user) throw Error("it is not a local socket");
      return Socket::dial(address, {}, {});
    } catch (const Error& error) {
      throw Error(fmt::format("cannot reach the `weft launch` that {} names: {}", launch_variable,
                              error.what()));
    }
  }

  LaunchOffer read_offer() const {
    std::string line;
    std::array<char, 512> block{};
    while (!line.ends_with('\n') && line.size() <= max_launch_line_bytes) {
      const std::span<const char> bytes = socket_.read(block, {});
      line.append(bytes.begin(), bytes.end());
    }
    if (line == LaunchOffer::taken) {
      throw Error("another cluster drives the launched nodes; use that cluster, or end it first");
    }
    return LaunchOffer::parse(line);
  }

  Socket socket_;
  LaunchOffer offer_;
  SecretCertificate certificate_;
  std::optional<metrics::Server> metrics_;
};

std::shared_ptr<const LaunchedDriver> Runtime::start_launched_nodes() {
  const std::lock_guard starting(launch_mutex_);
  if (const auto lock = lock_running(); launch_) return launch_;

  const auto launch = std::make_shared<const LaunchedDriver>(home()->identity());
  for (int rank = 1; rank < launch->offer().size; ++rank) {
    series(monitoring::Metric::node_up, rank_name(rank));  // A rank that never comes is down.
  }
  const auto endpoint = std::make_shared<Endpoint>(*home_);
  endpoint->services = nullptr;
  endpoint->security = Security(launch->tls(), false);
  Socket listener = Socket::listen(launch->offer().listen);
  launch->request_nodes(Address::parse("listen on", listener.local_address()).port);

  const auto lock = lock_running();
  network_->accept(endpoint, std::move(listener));
  return launch_ = launch;
}

std::vector<Node> Runtime::launched(const std::stop_token& stop) {
  constexpr std::size_t most_named = 10;
  const LaunchOffer offer = start_launched_nodes()->offer();
  const Time deadline = now() + offer.timeout;
  while (true) {
    const std::vector<Node> living = node_registry_.living();
    std::vector<Node> nodes;
    std::vector<std::string> missing;
    for (int rank = 1; rank < offer.size; ++rank) {
      const std::string name = rank_name(rank);
      const auto node = std::ranges::lower_bound(living, name, {}, &Node::name);
      if (node != living.end() && node->name() == name) {
        nodes.push_back(*node);
      } else {
        missing.push_back(name);
      }
    }
    if (missing.empty()) return nodes;
    if (stop.stop_requested() || detail::poll_interrupt()) {
      throw Error("the wait for the launched nodes was interrupted");
    }
    if (now() >= deadline) {
      const std::size_t count = missing.size();
      missing.resize(std::min(count, most_named));
      throw Error(fmt::format("{} of the {} launched nodes did not come within {} s: {}{}", count,
                              offer.size - 1, seconds(offer.timeout), fmt::join(missing, ", "),
                              count > most_named ? ", ..." : ""));
    }
    node_registry_.wait_for(living.size() + missing.size(), now() + detail::interrupt_interval);
    const auto lock = lock_running();  // Throws if the cluster was destroyed meanwhile.
  }
}

}  // namespace actors
}  // namespace weft
