#include "actors/cluster/runtime.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <optional>
#include <weft/threads.hpp>

#include "actors/cluster/state_lock.hpp"
#include "actors/driver/status_reporter.hpp"
#include "actors/enrollment/renewer.hpp"
#include "actors/messages/status.hpp"
#include "actors/net/certificate_watch.hpp"
#include "actors/node/assemble.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/policy/site_catalog.hpp"
#include "actors/node/serving/served_files.hpp"
#include "monitoring/targets.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/interrupt.hpp"

namespace weft::actors {
namespace {

constexpr const char* destroyed = "the cluster was destroyed";
constexpr int max_threads = 4096;
/// In SiteConfig::peers.
constexpr const char* any_peer = "*";

Duration positive(Duration timeout, std::string_view name) {
  if (timeout <= Duration::zero()) {
    throw Error(fmt::format("{} must be positive, not {} ms", name, timeout.count()));
  }
  return std::min(timeout, for_ever);
}

/// Returns the callback that sends a node's status to an observer. A dataset that is only for some
/// drivers is shown only to them.
auto make_report(const SiteConfig& config, const SiteState& site, const Security& security,
                 Time started) {
  const SiteStatus self{
      .name = config.name, .address = site.address, .device = to_string(config.device)};
  std::map<std::string, std::vector<std::string>> datasets;
  for (const auto& [name, dataset] : config.datasets) datasets[name] = dataset.allow;
  return [self, datasets, router = site.router, security, started](
             const Identity& who, const std::shared_ptr<Connection>& observer) {
    Status status = security.own_status(self.name);
    status.sites = {self};
    status.drivers = router->drivers();
    status.sites[0].seconds = seconds(std::chrono::steady_clock::now() - started);
    for (const auto& [name, allow] : datasets) {
      if (list_allows(allow, who.name)) {
        status.sites[0].datasets.push_back(name);
      }
    }
    observer->send(pack_status(status));
  };
}

/// The quota that a node's links enforce. A link discards a message that is over it, and so a whole
/// batch of steps. A batch may hold many small tensors, so a small quota is left to the tensor
/// store, which refuses each tensor separately.
std::uint64_t link_quota(const Limits& limits) {
  constexpr std::uint64_t least = std::uint64_t{64} << 20;
  return std::max(checked(limits).driver_bytes, least);
}

/// Makes the site's state readable only by its user, since a folder written by Weft 0.1 is readable
/// by others. Files in the folder that are not Weft's keep their modes.
void make_state_private(const SiteConfig& config) {
  if (config.state_dir.empty()) return;
  detail::make_private_folder(config.state_dir);
  for (const char* name : {"audit.jsonl", "unapproved.txt", "jobs", "privacy"}) {
    detail::make_private(config.state_dir / name);
  }
  for (const auto& [name, model] : config.models) {
    ServedFiles(config.state_dir, name).make_private();
  }
}

/// The request with which a site dials its driver, if it has one to join. The caller sets
/// `endpoint`.
std::optional<LinkRequest> plan_joining(const SiteConfig& config, const Security& security) {
  if (config.join.empty() && !config.proxy.empty()) throw Error("a proxy is of use only with join");
  if (config.join.empty()) return {};
  LinkRequest call{.address = security.parse("join", config.join), .role = Role::driver};
  if (!config.proxy.empty()) {
    call.proxy = Proxy::parse(config.proxy);
    security.allow("use the proxy", call.proxy->address);
  }
  return call;
}

/// Starts renewing the certificate of a site that joins. The site asks only while it has a link,
/// since its Dialler already reports a coordinator that it cannot reach.
std::shared_ptr<Renewer> start_renewer(const SiteConfig& config, const Endpoint& site,
                                       const ClusterOptions& options) {
  if (!config.renew || config.join.empty() || !config.tls) return {};
  const ClientOptions client{.proxy = config.proxy,
                             .connect_timeout = options.connect_timeout,
                             .heartbeat_timeout = options.heartbeat_timeout,
                             .request_timeout = std::chrono::minutes(1)};
  const auto ask = [client, join = config.join, router = site.router,
                    security = site.security](const std::stop_token& stop) -> std::optional<Grant> {
    if (router->drivers().empty()) return {};
    ClientOptions until_stopped = client;
    until_stopped.stop = stop;
    return request_renewal(join, security, until_stopped);
  };
  return std::make_shared<Renewer>(site.security.credentials(), ask, config.on_renewal);
}

/// Whether all the node's drivers are on this machine, and so can reach its loopback themselves.
bool has_only_local_drivers(const SiteConfig& config) {
  const auto is_local = [](const std::string& address) {
    return address.empty() || Address::parse("use", address).is_loopback();
  };
  return config.proxy.empty() && is_local(config.listen) && is_local(config.join);
}

/// The address that a node's hello gives for other nodes to dial. It keeps the host as the owner
/// wrote it, so that it matches the `peers` of other sites.
std::string announced_address(const SiteConfig& config, const std::string& bound) {
  if (bound.empty() || !config.direct) return {};
  Address address = Address::parse("listen on", config.listen);
  address.port = Address::parse("listen on", bound).port;
  return address.where();
}

}  // namespace

ClusterOptions checked(ClusterOptions options) {
  if (options.threads < 0 || options.threads > max_threads) {
    throw Error(fmt::format("threads must be from 0 to {}, not {}", max_threads, options.threads));
  }
  if (options.threads == 0) options.threads = available_cores();
  options.connect_timeout = positive(options.connect_timeout, "connect_timeout");
  options.heartbeat_timeout = positive(options.heartbeat_timeout, "heartbeat_timeout");
  options.request_timeout = positive(options.request_timeout, "request_timeout");
  if (options.max_backlog == 0) throw Error("max_backlog must be positive");
  return options;
}

Runtime::Runtime(const ClusterOptions& options)
    : options_(checked(options)),
      bytes_(std::make_shared<ByteCounters>()),
      home_(make_home()),
      system_(std::make_unique<System>(options_.threads)),
      network_(std::make_unique<Network>(
          *system_,
          LinkLimits{options_.connect_timeout, options_.heartbeat_timeout, options_.max_backlog},
          bytes_)),
      dialler_(std::make_unique<Dialler>(*network_, options_.connect_timeout)),
      driver_(home(), *this, {options_.connect_timeout, options_.request_timeout}) {
  watch_certificate(*home_);
}

std::shared_ptr<const Endpoint> Runtime::make_home() {
  const Security security(options_.tls, options_.insecure);
  const auto lose = [this](Peer peer, const Identity& node, const std::string& reason) {
    node_registry_.lose(node.name, peer, reason, now());
  };
  const auto report = [this, security](const Identity& /*who*/,
                                       std::shared_ptr<Connection> observer) {
    const ActorId id = home()->new_actor();
    Status own = security.own_status(home()->identity().name);
    start(home(), id,
          std::make_unique<StatusReporter>(id, std::move(own), node_registry_, job_registry_,
                                           std::move(observer)),
          ThreadPool::messaging);
    home()->post(id, pack(id, Nudge{}));
  };
  const auto joined = [this](const Handshake& node) {
    const auto& [listen, metrics] = node.announced;
    if (!metrics.empty()) monitoring::set_target(node.identity.name, metrics);
    register_node({.peer = node.peer,
                   .name = node.identity.name,
                   .address = node.dialled ? node.address : listen,
                   .is_on_drivers_machine = node.is_on_this_machine,
                   .has_joined = !node.dialled},
                  node, {});
  };
  const auto renewed = [this](Peer peer, const Identity& node) {
    node_registry_.note_renewal(node, peer);
  };
  const Identity identity = security.identify(options_.name, Role::driver, "home");
  return std::make_shared<Endpoint>(Endpoint{.router = std::make_shared<Router>(identity, lose),
                                             .security = security,
                                             .report = report,
                                             .joined = joined,
                                             .services = std::make_shared<Services>(),
                                             .renewed = renewed});
}

std::pair<SiteState, Peer> Runtime::start_node(SiteConfig config, bool driven) {
  if (config.tls && config.tls->renewed.empty() && !config.state_dir.empty()) {
    config.tls->renewed = config.state_dir / "renewed.pem";
  }
  const Security security(config.tls, config.insecure);
  config.name = security.identify(config.name, Role::node).name;
  std::optional<LinkRequest> joining = plan_joining(config, security);
  std::set<std::string> peers;
  for (const std::string& peer : config.peers) {
    peers.insert(peer == any_peer ? peer : security.parse("dial", peer).where());
  }
  // A folder that exists may be in use, so it is locked before anything is written to it.
  std::error_code ignored;
  std::shared_ptr<const void> state_lock;
  if (is_directory(config.state_dir, ignored)) state_lock = lock_state_folder(config.state_dir);
  std::optional<Socket> listener;
  if (!config.listen.empty()) {
    security.parse("listen on", config.listen);
    listener = Socket::listen(config.listen);
  }

  const auto lock = lock_running();
  if (nodes_.contains(config.name)) {
    throw Error(fmt::format("there is already a node named \"{}\"", config.name));
  }
  const auto counters = std::make_shared<NodeCounters>();
  const auto [node, shared_catalog] =
      assemble_node(config, counters, *this, security.credentials());
  try {
    make_state_private(config);
    if (!config.state_dir.empty()) state_lock = lock_state_folder(config.state_dir);
    SiteState site{listener ? listener->local_address() : "", counters, node, shared_catalog};
    const auto endpoint =
        std::make_shared<Endpoint>(Endpoint{node,
                                            security,
                                            make_report(config, site, security, now()),
                                            {},
                                            link_quota(config.limits),
                                            announced_address(config, site.address)});
    watch_certificate(*endpoint);
    const Peer peer = driven ? Router::join(home(), node) : itself;
    nodes_.emplace(config.name, Hosted{endpoint, std::move(peers), has_only_local_drivers(config),
                                       start_renewer(config, *endpoint, options_), state_lock});
    if (listener) network_->accept(endpoint, std::move(*listener));
    if (joining) {
      joining->endpoint = endpoint;
      dialler_->keep(std::move(*joining));
    }
    return {std::move(site), peer};
  } catch (...) {
    node->close("the node could not start");
    throw;
  }
}

Node Runtime::spawn(const SiteConfig& config) {
  const auto [site, peer] = start_node(config, true);
  return register_node({peer, site.router->identity().name, site.address, true, true}, {}, site);
}

SiteState Runtime::serve(const SiteConfig& config) {
  if (config.listen.empty() && config.join.empty()) {
    throw Error("a node that is served to others needs an address to listen on, or one to join");
  }
  return start_node(config, false).first;
}

Node Runtime::connect(const std::string& address) {
  LinkRequest call{home_, home_->security.parse("connect to", address)};
  Socket socket = Socket::dial(call.address, {}, {now() + options_.connect_timeout});

  // Pass a failure as text: with an exception, both threads would share its message.
  using Result = std::pair<std::optional<Node>, std::string>;
  const auto promise = std::make_shared<std::promise<Result>>();
  auto future = promise->get_future();
  call.done = [this, promise](const Handshake& result) {
    if (result.peer == itself) return promise->set_value({{}, result.failure});
    promise->set_value({node_registry_.latest(result.identity.name), destroyed});
  };
  {
    const auto lock = lock_running();
    network_->open(std::move(call), std::move(socket));
  }
  while (future.wait_for(detail::interrupt_interval) != std::future_status::ready) {
    if (detail::poll_interrupt()) fail_to("connect to", address, "it was called off");
  }
  const auto [node, failure] = future.get();
  if (!node) throw Error(failure);
  return *node;
}

void Runtime::invite(const std::string& address) {
  LinkRequest call{home_, home_->security.parse("connect to", address)};
  const auto is_linked = [this, earlier = node_registry_.living_at(call.address.where())] {
    return earlier && node_registry_.is_living(earlier->first, earlier->second);
  };
  const auto lock = lock_running();
  dialler_->keep(std::move(call), is_linked);
}

std::string Runtime::listen(const std::string& address) {
  home_->security.parse("listen on", address);
  Socket socket = Socket::listen(address);
  std::string bound = socket.local_address();
  const auto lock = lock_running();
  network_->accept(home_, std::move(socket));
  return bound;
}

void Runtime::start_service(Service kind, ServiceDefinition definition) {
  const auto lock = lock_running();
  home_->services->add(kind, std::make_shared<RequestService>(*system_, std::move(definition)));
}

Node Runtime::register_node(Contact contact, const Handshake& link,
                            std::optional<SiteState> local) {
  const Peer peer = contact.peer;
  Node node(std::make_shared<NodeState>(shared_from_this(), std::move(contact), std::move(local)));
  // Forget earlier links of this name, so that memory does not grow each time a site reconnects.
  for (const Peer old : node_registry_.add({node,
                                            peer,
                                            link.address,
                                            now(),
                                            {},
                                            link.identity.certificate_expiry,
                                            link.identity.certificate_overdue})) {
    home()->forget(old);
    driver_.dispatcher().forget(old);
  }
  return node;
}

void Runtime::watch_certificate(const Endpoint& endpoint) {
  const auto& credentials = endpoint.security.credentials();
  if (!credentials) return;
  const ActorId id = endpoint.router->new_actor();
  start(endpoint.router, id, std::make_unique<CertificateWatch>(credentials),
        ThreadPool::messaging);
  endpoint.router->post(id, pack(id, Nudge{}));
}

std::vector<Node> Runtime::driven() {
  const auto lock = lock_running();
  return node_registry_.all();
}

void Runtime::start(const std::shared_ptr<Router>& router, ActorId id,
                    std::unique_ptr<Protocol> protocol, ThreadPool pool) {
  const auto lock = lock_running();
  system_->spawn(router, id, std::move(protocol), pool);
}

void Runtime::link(const std::shared_ptr<Router>& node, const std::string& name,
                   const std::string& address, std::function<void(std::string)> done) {
  const auto lock = lock_running();
  if (!address.empty()) {
    const Hosted& self = nodes_.at(node->identity().name);
    LinkRequest call{self.endpoint, Address::parse("dial", address)};
    const bool is_local = self.is_local && call.address.is_loopback();
    if (!is_local && !self.peers.contains(call.address.where()) && !self.peers.contains(any_peer)) {
      fail_to("dial", address, not_a_listed_peer);
    }
    self.endpoint->security.allow("dial", call.address);
    call.address.name = name;
    call.done = [done = std::move(done)](const Handshake& result) { done(result.failure); };
    return dialler_->once(std::move(call));
  }
  const auto other = nodes_.find(name);
  if (other == nodes_.end() || other->second.endpoint->router == node) {
    throw Error(fmt::format("its process has no other node named \"{}\"", name));
  }
  Router::join(node, other->second.endpoint->router);
  done({});
}

void Runtime::wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                   Time deadline) {
  changed.wait_until(lock, deadline);
}

void Runtime::stop() {
  std::unique_lock lock(mutex_);
  auto system = std::move(system_);
  auto network = std::move(network_);
  auto dialler = std::move(dialler_);
  const auto nodes = std::exchange(nodes_, {});
  const auto launch = std::exchange(launch_, {});  // Releasing it ends the launched nodes.
  // Actors that are finishing may still call this object.
  lock.unlock();

  dialler.reset();
  node_registry_.close();
  home()->close(destroyed, "its run has ended");
  for (const auto& [name, node] : nodes) node.endpoint->router->close("the node was stopped");
  for (const Service kind : {Service::requests, Service::certificates}) stop_service(kind);
  network.reset();
  system.reset();
}

std::unique_lock<std::recursive_mutex> Runtime::lock_running() {
  std::unique_lock lock(mutex_);
  if (!system_) throw Error(destroyed);
  return lock;
}

}  // namespace weft::actors
