#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>
#include <weft/cluster.hpp>

#include "actors/caf/dialler.hpp"
#include "actors/driver/driver.hpp"
#include "actors/driver/job_registry.hpp"
#include "actors/driver/node_registry.hpp"
#include "actors/node/jobs/counters.hpp"

namespace weft::actors {

class LaunchedDriver;
class Renewer;
class SharedCatalog;

/// Returns the options with defaults filled in and timeouts capped. Throws for an invalid value.
ClusterOptions checked(ClusterOptions options);

/// What a Site refers to.
class SiteState {
 public:
  std::string address;  ///< Empty if it does not listen.
  std::shared_ptr<NodeCounters> counters;
  std::shared_ptr<Router> router;
  std::shared_ptr<SharedCatalog> shared_catalog;
};

/// The implementation of Cluster: the driver, the nodes of this process, and their threads and
/// links. Handles keep this object alive, but after stop() any call that would start something
/// throws. Thread-safe.
class Runtime final : public Environment, public std::enable_shared_from_this<Runtime> {
 public:
  explicit Runtime(const ClusterOptions& options);

  const ClusterOptions& options() const { return options_; }
  /// The router of the driver, which is the calling program.
  const std::shared_ptr<Router>& home() const { return home_->router; }
  Driver& driver() { return driver_; }
  JobRegistry& job_registry() { return job_registry_; }
  const NodeRegistry& node_registry() const { return node_registry_; }
  Traffic traffic() const { return {bytes_->sent, bytes_->received}; }

  // As in Cluster.
  Node spawn(const SiteConfig& config);
  SiteState serve(const SiteConfig& config);
  Node connect(const std::string& address);
  void invite(const std::string& address);
  std::string listen(const std::string& address);
  std::vector<Node> launched(const std::stop_token& stop);

  /// The driver's TLS settings.
  const Security& security() const { return home_->security; }
  /// Offers a service at each address where the driver listens. Throws if it has such a service.
  void start_service(Service kind, ServiceDefinition definition);
  /// Waits for a request that is being answered.
  void stop_service(Service kind) { home_->services->remove(kind); }

  /// The connected nodes, and the lost ones that the program may still use, in the order that they
  /// joined.
  std::vector<Node> driven();

  Time now() const override { return std::chrono::steady_clock::now(); }
  void start(const std::shared_ptr<Router>& router, ActorId id, std::unique_ptr<Protocol> protocol,
             ThreadPool pool) override;
  void link(const std::shared_ptr<Router>& node, const std::string& name,
            const std::string& address, std::function<void(std::string)> done) override;
  void wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
            Time deadline) override;

  /// Ends every actor and link, and waits for them.
  void stop();

 private:
  /// A node of this process.
  struct Hosted {
    std::shared_ptr<const Endpoint> endpoint;
    std::set<std::string> peers;       ///< The addresses that a driver may ask the node to dial.
    bool is_local = false;             ///< Whether it may also dial any port on loopback.
    std::shared_ptr<Renewer> renewer;  ///< Null unless it renews its certificate.
    std::shared_ptr<const void> state_lock;  ///< Null without a `state_dir`.
  };

  /// Locks `mutex_`. Throws after stop().
  std::unique_lock<std::recursive_mutex> lock_running();
  /// Starts a node in this process. If `driven`, connects it to this cluster's driver, and also
  /// returns the driver's Peer for it.
  std::pair<SiteState, Peer> start_node(SiteConfig config, bool driven);
  /// Makes the one handle to a node that the driver has reached.
  Node register_node(Contact contact, const Handshake& link, std::optional<SiteState> local);
  /// Starts a CertificateWatch for the endpoint, if it has a certificate.
  void watch_certificate(const Endpoint& endpoint);
  std::shared_ptr<const Endpoint> make_home();
  /// Listens for the nodes of the launch, and has them started. Only the first call does anything.
  std::shared_ptr<const LaunchedDriver> start_launched_nodes();

  const ClusterOptions options_;
  const std::shared_ptr<ByteCounters> bytes_;
  JobRegistry job_registry_;
  NodeRegistry node_registry_;  ///< Its nodes keep this object alive, until stop() releases them.
  const std::shared_ptr<const Endpoint> home_;

  std::recursive_mutex mutex_;  ///< Recursive, because starting a node starts its actors.
  std::unique_ptr<System> system_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<Dialler> dialler_;
  std::map<std::string, Hosted> nodes_;
  std::mutex launch_mutex_;  ///< Held while `launch_` is made, which waits. Taken before `mutex_`.
  std::shared_ptr<const LaunchedDriver> launch_;
  Driver driver_;
};

/// What a Node, and each Place on it, refers to.
class NodeState final : public RemoteHost {
 public:
  NodeState(std::shared_ptr<Runtime> owner, Contact contact, std::optional<SiteState> site)
      : RemoteHost(owner->driver(), std::move(contact)),
        runtime(std::move(owner)),
        local(std::move(site)) {}

  const std::shared_ptr<Runtime> runtime;
  const std::optional<SiteState> local;  ///< If the node is in this process.

  std::mutex mutex;
  std::set<Device> devices;  ///< The GPUs that the node is known to have.
};

}  // namespace weft::actors
