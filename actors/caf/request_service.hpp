#pragma once

// The coordinator's side of request links: the actor that answers, and the limits on its clients.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "actors/caf/system.hpp"
#include "actors/core/router.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/request_packets.hpp"

namespace weft::actors {

/// The client of one connection.
struct ServiceClient {
  Identity identity;
  std::string address;
  std::uint64_t connection = 0;
};

/// The limits on one kind of client.
struct ClientLimits {
  /// The connections of all such clients together, and those of one client. A connection counts
  /// until the actor has handled its end, so these also bound the actor's mailbox.
  std::size_t connections = 0;
  std::size_t connections_each = 0;
  std::size_t request_bytes = 0;
  /// How long a client may take to complete its next request.
  Duration idle{};
  /// The requests of one connection.
  std::uint64_t requests = std::numeric_limits<std::uint64_t>::max();
};

struct ServiceDefinition {
  /// Throws to refuse a client. It runs on the socket thread, so it must not wait. May be empty.
  std::function<void(const Identity&)> check;
  /// As in RequestHandler.
  std::function<Body(const ServiceClient&, std::span<const std::uint8_t>)> answer;
  std::function<void(const ServiceClient&)> closed;
  ClientLimits limits;

  /// If not empty, clients without a certificate are accepted too, under `applicant_limits`. They
  /// are shown this certificate of the authority, in PEM, and are told apart by their hosts.
  std::string applicants_authority;
  ClientLimits applicant_limits;
};

/// Answers requests in a CAF actor that has a thread of its own, so that a handler that waits for
/// the disk delays no link and no other actor. Thread-safe.
class RequestService {
 public:
  RequestService(System& system, ServiceDefinition definition);
  RequestService(const RequestService&) = delete;
  RequestService& operator=(const RequestService&) = delete;
  ~RequestService() { stop(); }

  /// Ends the actor. Waits for a call of the handler that is running, and makes no other.
  void stop();
  const std::string& applicants_authority() const;

  struct State;
  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

/// One client's use of a service. The broker of its link owns it, and destroys it when the link
/// ends. Nothing here waits.
class ClientSession {
 public:
  /// Throws if the service refuses the client, or has too many. `is_applicant` says that the client
  /// has shown no certificate over TLS.
  ClientSession(const RequestService& service, const Identity& identity, const std::string& address,
                bool is_applicant, Time now);
  ClientSession(const ClientSession&) = delete;
  ClientSession& operator=(const ClientSession&) = delete;
  ~ClientSession();

  std::size_t max_parcel_bytes() const { return limits_.request_bytes + request_overhead_bytes; }
  /// Passes a request to the actor, which answers on `connection`. Throws if the link must end.
  void request(Packet packet, std::shared_ptr<Connection> connection);
  /// Call it when the answer reaches the link.
  void answered(Time now) { idle_since_ = now; }
  /// Throws if the client has been idle for too long.
  void check(Time now) const;

 private:
  std::shared_ptr<RequestService::State> service_;
  ServiceClient client_;
  bool is_applicant_;
  ClientLimits limits_;
  std::uint64_t requests_ = 0;
  std::optional<Time> idle_since_;  ///< None while a request awaits its answer.
};

/// The services that a coordinator offers now. Thread-safe.
class Services {
 public:
  /// Throws if there already is such a service.
  void add(Service kind, const std::shared_ptr<RequestService>& service);
  /// Stops the service, if there is one, and waits as RequestService::stop does.
  void remove(Service kind);
  /// Null if there is none.
  std::shared_ptr<const RequestService> find(Service kind) const;

 private:
  mutable std::mutex mutex_;
  std::map<Service, std::shared_ptr<RequestService>> services_;
};

}  // namespace weft::actors
