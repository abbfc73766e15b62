#include "actors/caf/brokers.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <caf/actor_system.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/typed_broker.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "actors/caf/link_metrics.hpp"
#include "actors/caf/signals.hpp"
#include "actors/core/receive_limits.hpp"
#include "monitoring/targets.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

/// The state that a Network shares with its brokers. After construction, only the socket thread,
/// which runs all brokers, changes it.
struct Network::Shared {
  caf::actor_system& system;
  LinkLimits limits;
  std::shared_ptr<ByteCounters> bytes;
  std::size_t max_brokers;
  std::map<caf::actor_id, caf::actor> brokers;
  /// Accepted connections that have not finished the handshake, and observers. The oldest first.
  std::set<caf::actor_id> pending_handshakes;
  /// The refusals and certificate warnings that were logged recently.
  std::set<std::string> refusals;
  /// The backlog of work for each pair of a node's name and a peer's name. An entry lasts while a
  /// link or a queued message refers to it.
  std::map<std::pair<std::string, std::string>, std::weak_ptr<ReceiveLimits::Backlog>>
      work_backlogs;
  bool closing = false;

  template <class Broker, class... Args>
  void spawn(Args&&... args) {
    caf::actor_config config(&system.middleman().backend());
    system.spawn_class<Broker, caf::no_spawn_options>(config, std::forward<Args>(args)...);
    detach_thread_from_logger();
  }

  void register_broker(caf::abstract_actor& broker) {
    const auto handle = caf::actor_cast<caf::actor>(&broker);
    brokers.emplace(broker.id(), handle);
    if (closing) close_broker(handle);
  }

  std::shared_ptr<ReceiveLimits> make_receive_limits(const Endpoint& endpoint,
                                                     const Identity& peer) {
    const Identity& self = endpoint.router->identity();
    if (self.role == Role::driver) return std::make_shared<ReceiveLimits>(peer.role);
    std::erase_if(work_backlogs, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<ReceiveLimits::Backlog>& entry = work_backlogs[{self.name, peer.name}];
    std::shared_ptr<ReceiveLimits::Backlog> work = entry.lock();
    if (!work) entry = work = std::make_shared<ReceiveLimits::Backlog>(0);
    return std::make_shared<ReceiveLimits>(peer.role, endpoint.quota, std::move(work));
  }

  /// Whether one more connection can be accepted. At the limit, closes the oldest connection in
  /// `pending_handshakes` to make room.
  bool make_room() {
    if (brokers.size() < max_brokers && pending_handshakes.size() < max_handshakes) return true;
    if (pending_handshakes.empty()) return false;
    caf::anon_send(brokers.at(pending_handshakes.extract(pending_handshakes.begin()).value()),
                   Close{"too many connections wait for their handshake"});
    return true;
  }

  /// Whether this reason has not been logged recently for this host. A refused site keeps dialling,
  /// and would otherwise fill the log.
  bool should_log(const std::string& address, const std::string& reason) {
    constexpr std::size_t remembered = 256;
    if (refusals.size() == remembered) refusals.clear();
    return refusals.insert(address.substr(0, address.rfind(':') + 1) + reason).second;
  }

  static void close_broker(const caf::actor& broker) {
    caf::anon_send(broker, Close{"the cluster was destroyed"});
  }
};

namespace {

namespace io = caf::io;

/// How long a closing link may take to send its goodbye frame.
constexpr Duration linger{200};
/// When a joining site's name is taken, how often to check whether the existing link has answered
/// its probe.
constexpr Duration name_check_interval{10};
/// CAF clears its read buffer for every read, so the buffer is large only while many bytes are
/// expected.
constexpr std::size_t small_read = std::size_t{4} << 10;
constexpr std::size_t large_read = std::size_t{256} << 10;

/// Not named `now`, because a broker inherits that name from CAF, which declares it and never
/// defines it.
Time steady_now() {
  return std::chrono::steady_clock::now();
}

/// The most connections to allow. It stays below the process's limit on descriptors, at which CAF's
/// listener would spin.
std::size_t connection_limit(rlim_t open_files) {
  constexpr rlim_t most = 4096;
  constexpr rlim_t spare = 64;
  return std::clamp(open_files, spare + 2, most + spare) - spare;
}

monitoring::Series& refused_links() {
  return series(monitoring::Metric::refusals, "link");
}

using LinkHandle = io::connection_handler::extend<caf::reacts_to<io::data_transferred_msg>,
                                                  caf::reacts_to<Delivery>, caf::reacts_to<Wake>,
                                                  caf::reacts_to<Probe>, caf::reacts_to<Close>>;

/// The Connection through which a Router sends to a link's broker. A thread may still hold it when
/// CAF is gone, so the broker calls disconnect() before it ends.
class LinkConnection final : public Connection {
 public:
  /// `receive_limits` is null for a link to an observer or a client.
  LinkConnection(LinkHandle broker, std::string address,
                 std::shared_ptr<ReceiveLimits> receive_limits)
      : address_(std::move(address)),
        receive_limits_(std::move(receive_limits)),
        broker_(std::move(broker)) {}

  void send(Packet packet) override {
    if (receive_limits_) receive_limits_->sending(packet);
    tell(Delivery{itself, std::move(packet)});
  }
  void close(const std::string& reason) override { tell(Close{reason}); }
  std::shared_ptr<ReceiveLimits> receive_limits() const override { return receive_limits_; }

  const std::string& address() const { return address_; }
  /// Only the socket thread may call probe(), count_read() and reads().
  void probe() { tell(Probe{}); }
  void count_read() { ++reads_; }
  std::uint64_t reads() const { return reads_; }

  void disconnect() {
    const std::lock_guard lock(mutex_);
    broker_ = nullptr;
  }

 private:
  template <class Signal>
  void tell(Signal signal) {
    const std::lock_guard lock(mutex_);
    if (broker_) caf::anon_send(broker_, std::move(signal));
  }

  const std::string address_;
  const std::shared_ptr<ReceiveLimits> receive_limits_;
  std::uint64_t reads_ = 0;
  std::mutex mutex_;
  LinkHandle broker_;
};

/// The CAF broker of one connection. It connects a Link to its socket, a clock and a Router.
class LinkBroker final : public LinkHandle::broker_base {
 public:
  /// For an accepted connection, only `call.endpoint` is set.
  LinkBroker(caf::actor_config& config, std::shared_ptr<Network::Shared> shared, LinkRequest call,
             Socket socket, std::unique_ptr<TlsSession> tls)
      : LinkHandle::broker_base(config),
        shared_(std::move(shared)),
        call_(std::move(call)),
        router_(*call_.endpoint->router),
        dialled_(call_.done != nullptr),
        address_(dialled_ ? call_.address.where() : socket.remote_address()),
        label_(address_),
        ends_(LinkEnds::between(socket.local_address(), socket.remote_address())),
        socket_(std::move(socket)),
        link_(std::make_unique<Link>(router_.identity(), shared_->limits, steady_now(),
                                     std::move(tls))) {
    if (router_.identity().role != Role::node) return;
    link_->announce({call_.endpoint->listen, monitoring::own_metrics_address()});
  }

  behavior_type make_behavior() override {
    shared_->register_broker(*this);
    if (!dialled_) shared_->pending_handshakes.insert(id());
    scribe_ = backend().new_scribe(socket_.release());
    add_scribe(scribe_);
    scribe_->ack_writes(true);
    scribe_->configure_read(io::receive_policy::at_most(small_read));
    step([] {});

    return {
        [this](const io::new_data_msg& data) {
          shared_->bytes->received += data.buf.size();
          metrics_.received(data.buf.size());
          if (connection_) connection_->count_read();
          step([&] { read(data.buf); });
        },
        [this](const io::connection_closed_msg&) { closed_by_peer(); },
        [this](const io::data_transferred_msg& transfer) {
          count_sent(transfer.written);
          unsent_ = transfer.remaining;
          step([] {});
        },
        [this](Delivery& delivery) {
          if (session_) session_->answered(steady_now());
          step([&] { link_->send(std::move(delivery.packet)); });
        },
        [this](const Wake& wake) {
          alarm_.rang(wake);
          // An idle link need not keep the buffer of its last transfer.
          if (unsent_ == 0) scribe_->wr_buf().shrink_to_fit();
          step([&] {
            link_->check(steady_now());
            if (session_) session_->check(steady_now());
            if (name_check_) claim_name();
            warn_of_expiry();
          });
        },
        [this](const Probe&) { step([&] { link_->probe(); }); },
        [this](const Close& close) { step([&] { leave(close.reason, LogLevel::info); }); },
    };
  }

 private:
  /// The state of a joining site whose name is taken, while the link that has the name is probed.
  struct NameCheck {
    std::shared_ptr<LinkConnection> holder;
    std::uint64_t reads = 0;  ///< The holder's count of reads before the probe.
    Time until;
  };

  /// Runs `action` unless the link is closing, then writes what may be written.
  template <class Action>
  void step(const Action& action) {
    try {
      if (link_) action();
      const auto append = [&](std::vector<char>& out) { link_->write(out, unsent_, steady_now()); };
      // If the socket took bytes at once, write again so that the link sees the progress.
      if (link_ && write(append)) write(append);
    } catch (const std::exception& error) {
      leave(error.what(), LogLevel::warning);
    }
    metrics_.queued(unsent_ + (link_ ? link_->backlog() : 0));
    if (link_) {
      alarm_.set(*this, name_check_ ? steady_now() + name_check_interval : link_->next_deadline());
    } else if (unsent_ > 0 && steady_now() < linger_until_) {
      alarm_.set(*this, linger_until_);
    } else {
      finish();
    }
  }

  /// Has `append` add to the write buffer, and flushes it. Returns whether the socket took any
  /// bytes immediately.
  template <class Append>
  bool write(const Append& append) {
    std::vector<char>& out = scribe_->wr_buf();
    const std::size_t before = out.size();
    append(out);
    const std::size_t added = out.size() - before;
    ssize_t sent = 0;
    // Send directly: CAF would first ask epoll whether the socket is writable, which an idle socket
    // is.
    if (unsent_ == 0 && added > 0 && added < Link::window_bytes) {
      sent = std::max<ssize_t>(::send(descriptor(), out.data(), added, MSG_NOSIGNAL), 0);
      out.erase(out.begin(), out.begin() + sent);
      count_sent(sent);
    }
    unsent_ += added - sent;
    scribe_->flush();
    return sent > 0;
  }

  void count_sent(std::uint64_t bytes) {
    shared_->bytes->sent += bytes;
    metrics_.sent(bytes);
  }

  int descriptor() const { return static_cast<int>(scribe_->hdl().id()); }

  void read(std::span<const char> bytes) {
    while (auto item = link_->read(bytes, steady_now())) {
      if (auto* packet = std::get_if<Packet>(&*item)) {
        handle_packet(std::move(*packet));
      } else if (const auto* hello = std::get_if<Hello>(&*item)) {
        announced_ = {ends_.locate(hello->addresses.listen),
                      ends_.locate(hello->addresses.metrics)};
        is_client_ = hello->service != Service::none || hello->identity.role == Role::observer;
        if (hello->service == Service::none) {
          handle_hello(hello->identity);
        } else {
          admit_client(*hello);
        }
      } else {
        drop("it hung up: " + std::get<Goodbye>(*item).reason, LogLevel::info);
        return;
      }
    }
    if (const auto renewed = link_->take_renewed_peer(); renewed && peer_ != itself) {
      identity_.certificate_expiry = renewed->certificate_expiry;
      identity_.certificate_overdue = renewed->certificate_overdue;
      if (call_.endpoint->renewed) call_.endpoint->renewed(peer_, identity_);
    }
    const auto due = std::clamp<std::uint64_t>(link_->reader().expected(), small_read, large_read);
    scribe_->configure_read(io::receive_policy::at_most(due));
  }

  void handle_packet(Packet packet) {
    if (session_) {
      if (link_->backlog() > 0) throw Error("it sent a request before it had read the last answer");
      return session_->request(std::move(packet), connection_);
    }
    if (!packet.refusal.empty()) report_refusal(packet.refusal);
    router_.arrive(peer_, std::move(packet));
  }

  /// Starts the session of a peer that has asked for a service. Such a peer is never attached to
  /// the router.
  void admit_client(const Hello& hello) {
    label_ = fmt::format("{} at {}", hello.identity.name, address_);
    if (router_.identity().role != Role::driver) {
      throw Error(router_.identity().name + " is not a coordinator");
    }
    const auto& services = call_.endpoint->services;
    const auto service = services && !dialled_ ? services->find(hello.service) : nullptr;
    if (!service) {
      throw Error(fmt::format("{} {}; only `weft serve` does", router_.identity().name,
                              hello.service == Service::requests
                                  ? "takes no requests"
                                  : "does not issue or renew certificates"));
    }
    const bool is_applicant = link_->tls() != nullptr && !hello.identity.authenticated;
    session_.emplace(*service, hello.identity, address_, is_applicant, steady_now());
    link_->limit_parcels(session_->max_parcel_bytes());
    connection_ =
        std::make_shared<LinkConnection>(caf::actor_cast<LinkHandle>(this), address_, nullptr);
    // An applicant stays in `pending_handshakes`, so it cannot take a site's connection slot.
    if (!is_applicant) shared_->pending_handshakes.erase(id());
    link_->send(pack_answer({}));
  }

  void handle_hello(const Identity& identity) {
    check_role(identity);
    check_peer_name(call_.address, identity);
    label_ = fmt::format("{} at {}", identity.name, address_);
    const bool observes = identity.role == Role::observer;
    const auto receive_limits =
        observes ? nullptr : shared_->make_receive_limits(*call_.endpoint, identity);
    link_->set_receive_limits(receive_limits);
    connection_ = std::make_shared<LinkConnection>(caf::actor_cast<LinkHandle>(this), address_,
                                                   receive_limits);
    // An observer stays in `pending_handshakes`, so it cannot take a site's connection slot.
    if (observes) return call_.endpoint->report(identity, connection_);

    identity_ = identity;
    // A node lets another replace a dead link only with a certificate for that name.
    const bool may_replace = router_.identity().role == Role::driver ||
                             (identity.role == Role::node && identity.authenticated);
    if (!dialled_ && may_replace) return claim_name();
    attach();
  }

  void attach() {
    name_check_.reset();
    shared_->pending_handshakes.erase(id());
    peer_ = router_.attach(identity_, connection_);
    metrics_.greeted(identity_.name);
    warn_of_expiry();
    const Handshake result{peer_,     identity_, {}, address_, dialled_, ends_.is_one_machine(),
                           announced_};
    if (call_.endpoint->joined) call_.endpoint->joined(result);
    if (call_.done) std::exchange(call_.done, {})(result);
  }

  void check_role(const Identity& identity) const {
    if (identity.role == Role::submitter || identity.role == Role::signer) {
      throw Error(fmt::format("{} is neither a site nor a coordinator, and may only make requests",
                              identity.name));
    }
    if (identity.role == Role::driver && router_.identity().role == Role::driver) {
      throw Error("both ends are drivers, and neither is a node");
    }
    if (dialled_ && identity.role != call_.role) {
      throw Error(fmt::format("{} is not a {}", identity.name,
                              call_.role == Role::driver ? "coordinator" : "site"));
    }
  }

  /// Attaches a site that has dialled, unless another link has its name and answers a probe. A link
  /// that does not answer is replaced, since a site often notices a dead link before its driver
  /// does. Called repeatedly until it has decided.
  void claim_name() {
    const std::string& name = identity_.name;
    const Peer earlier = router_.linked_node(name).value_or(itself);
    const auto holder = std::dynamic_pointer_cast<LinkConnection>(router_.connection(earlier));
    if (!holder) return attach();
    if (!name_check_ || name_check_->holder != holder) {
      name_check_ = {holder, holder->reads(), steady_now() + Network::probe_timeout};
      holder->probe();
    } else if (holder->reads() > name_check_->reads) {
      throw Error(
          fmt::format("there is already a site named \"{}\", at {}, and it still answers; each "
                      "site needs a name of its own",
                      name, holder->address()));
    } else if (steady_now() >= name_check_->until) {
      const std::string reason = fmt::format("{} has joined again, from {}", name, address_);
      warn(reason);
      router_.detach(earlier, reason);
      attach();
    }
  }

  void warn(const std::string& text) const {
    detail::log(LogLevel::warning, fmt::format("{}: {}", router_.identity().name, text));
  }

  /// Warns if the peer's certificate is overdue: once a day, however often the peer reconnects.
  void warn_of_expiry() {
    const std::optional<std::string> warning = expiry_warning(identity_);
    if (std::exchange(expiry_warning_, warning) == warning || !warning) return;
    if (shared_->should_log({}, *warning)) warn(*warning);
  }

  /// At a driver, counts a refused message and logs the first one, since the driver may have no
  /// actor for its conversation. At a node, the tensor store reports and answers each refusal.
  void report_refusal(const std::string& reason) {
    if (router_.identity().role != Role::driver) return;
    series(monitoring::Metric::refusals, "message").add(1);
    if (!std::exchange(has_refused_, true))
      warn(fmt::format("refused a message from {}: {}", label_, reason));
  }

  void closed_by_peer() {
    if (link_ && link_->reader().midway()) {
      drop("the connection closed in the middle of a message", LogLevel::warning);
    } else if (link_) {
      drop(peer_ == itself ? "the connection closed before the handshake" : "the connection closed",
           LogLevel::info);
    }
    finish();
  }

  /// Drops the link, and tells the peer why if it still reads.
  void leave(const std::string& reason, LogLevel level) {
    if (!link_) return;
    write([&](std::vector<char>& out) { link_->write_final_bytes(out, reason); });
    drop(reason, level);
    linger_until_ = steady_now() + linger;
  }

  /// Ends the link and detaches the peer from the router. Packets that are still queued are
  /// dropped.
  void drop(const std::string& reason, LogLevel level) {
    link_.reset();
    name_check_.reset();
    session_.reset();
    shared_->pending_handshakes.erase(id());
    if (connection_) connection_->disconnect();
    if (peer_ != itself) router_.detach(peer_, reason);
    if (call_.done) {
      std::exchange(call_.done,
                    {})({.failure = fmt::format("cannot connect to {}: {}", address_, reason)});
    } else if (call_.ended) {
      call_.ended(reason);
    } else {
      if (peer_ == itself && level == LogLevel::warning) refused_links().add(1);
      const bool repeated = peer_ == itself && !shared_->should_log(address_, reason);
      // Clients come and go all the time.
      if (is_client_ && (repeated || level == LogLevel::info)) return;
      detail::log(
          repeated ? LogLevel::info : level,
          fmt::format("{}: dropped the link to {}: {}", router_.identity().name, label_, reason));
    }
  }

  void finish() {
    // Otherwise CAF would wait for ever to write to a peer that has stopped reading.
    shutdown(descriptor(), SHUT_RDWR);
    metrics_.end();
    shared_->brokers.erase(id());
    // The broker's own table, or the event that is being handled, still holds the scribe.
    scribe_.reset();
    quit();
  }

  std::shared_ptr<Network::Shared> shared_;
  LinkRequest call_;
  Router& router_;
  bool dialled_;
  std::string address_;
  std::string label_;  ///< The peer, for the log.
  LinkEnds ends_;
  Socket socket_;
  std::unique_ptr<Link> link_;  ///< Null once it is closing.

  io::scribe_ptr scribe_;
  std::shared_ptr<LinkConnection> connection_;
  Identity identity_;  ///< The peer's identity, from its hello.
  NodeAddresses announced_;
  std::optional<NameCheck> name_check_;
  bool is_client_ = false;  ///< Whether the peer is an observer, or has asked for a service.
  std::optional<ClientSession> session_;
  Peer peer_ = itself;
  std::optional<std::string> expiry_warning_;
  bool has_refused_ = false;
  std::size_t unsent_ = 0;
  Time linger_until_ = Time::min();
  Alarm alarm_;
  LinkMetrics metrics_;
};

using ListenerHandle = io::accept_handler::extend<caf::reacts_to<Close>>;

class ListenerBroker final : public ListenerHandle::broker_base {
 public:
  ListenerBroker(caf::actor_config& config, std::shared_ptr<Network::Shared> shared,
                 std::shared_ptr<const Endpoint> endpoint, Socket socket)
      : ListenerHandle::broker_base(config),
        shared_(std::move(shared)),
        endpoint_(std::move(endpoint)),
        socket_(std::move(socket)) {}

  behavior_type make_behavior() override {
    shared_->register_broker(*this);
    add_doorman(backend().new_doorman(socket_.release()));
    refused_links();  // Create the counter at 0, or Prometheus would miss its first increase.
    return {
        [this](const io::new_connection_msg& connection) { admit(connection.handle); },
        [this](const io::acceptor_closed_msg&) {
          detail::log(LogLevel::error, owner() + ": the listening socket failed");
          finish();
        },
        [this](const Close&) { finish(); },
    };
  }

 private:
  void admit(io::connection_handle handle) {
    // CAF has wrapped the socket already. The link's broker gets a duplicate descriptor, and wraps
    // it in the same way as a dialled socket.
    const io::scribe_ptr accepted = take(handle);
    Socket socket(fcntl(static_cast<int>(handle.id()), F_DUPFD_CLOEXEC, 0));
    try {
      if (socket.descriptor() >= 0) socket.check_user();
      if (socket.descriptor() < 0 || !shared_->make_room()) {
        throw Error(fmt::format("too many connections: the limit is {}", shared_->max_brokers));
      }
    } catch (const Error& error) {
      return reject_connection(static_cast<int>(handle.id()), error.what());
    }
    try {
      shared_->spawn<LinkBroker>(shared_, LinkRequest{endpoint_}, std::move(socket), open_tls());
    } catch (const std::exception& error) {
      detail::log(LogLevel::error, fmt::format("{}: {}", owner(), error.what()));
    }
  }

  std::unique_ptr<TlsSession> open_tls() const {
    auto tls = endpoint_->security.open(TlsSession::Side::accepted);
    if (!tls || !endpoint_->services) return tls;
    if (const auto service = endpoint_->services->find(Service::certificates)) {
      tls->accept_applicants(service->applicants_authority());
    }
    return tls;
  }

  const std::string& owner() const { return endpoint_->router->identity().name; }

  void reject_connection(int descriptor, const std::string& reason) const {
    detail::log(LogLevel::warning, fmt::format("{}: {}", owner(), reason));
    refused_links().add(1);
    std::vector<char> goodbye;
    write_goodbye(goodbye, reason);
    ::send(descriptor, goodbye.data(), goodbye.size(), MSG_NOSIGNAL);
  }

  void finish() {
    shared_->brokers.erase(id());
    quit();
  }

  std::shared_ptr<Network::Shared> shared_;
  std::shared_ptr<const Endpoint> endpoint_;
  Socket socket_;
};

}  // namespace

Network::Network(System& system, LinkLimits limits, std::shared_ptr<ByteCounters> bytes)
    : shared_(std::make_shared<Shared>(Shared{system.messaging(), limits, std::move(bytes),
                                              connection_limit(raise_open_file_limit())})) {}

Network::~Network() {
  shared_->system.middleman().backend().post([shared = shared_] {
    shared->closing = true;
    for (const auto& [id, broker] : shared->brokers) Shared::close_broker(broker);
  });
}

void Network::accept(std::shared_ptr<const Endpoint> endpoint, Socket socket) {
  shared_->spawn<ListenerBroker>(shared_, std::move(endpoint), std::move(socket));
}

void Network::open(LinkRequest call, Socket socket) {
  auto tls = call.endpoint->security.open(TlsSession::Side::dialled, call.address.host);
  shared_->spawn<LinkBroker>(shared_, std::move(call), std::move(socket), std::move(tls));
}

}  // namespace weft::actors
