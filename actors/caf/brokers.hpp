#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "actors/caf/request_service.hpp"
#include "actors/caf/system.hpp"
#include "actors/core/router.hpp"
#include "actors/net/link.hpp"
#include "actors/net/security.hpp"
#include "actors/net/socket.hpp"

namespace weft::actors {

struct ByteCounters {
  std::atomic<std::uint64_t> sent = 0;
  std::atomic<std::uint64_t> received = 0;
};

/// The result of a link's handshake.
struct Handshake {
  Peer peer = itself;  ///< `itself` if it failed.
  Identity identity;
  std::string failure;
  std::string address;   ///< The peer's address.
  bool dialled = false;  ///< Whether this end opened the connection.
  bool is_on_this_machine = false;
  NodeAddresses announced;  ///< From the peer's hello, as this end can reach them.
};

// The callbacks in Endpoint and LinkRequest run on the thread that serves all sockets, so they must
// not wait.

/// A node or a driver as the network sees it: its router, its TLS settings and its callbacks.
struct Endpoint {
  std::shared_ptr<Router> router;
  Security security;
  /// Called with the connection of an observer (`weft status`), which waits for one status packet.
  std::function<void(const Identity&, std::shared_ptr<Connection>)> report;
  /// Called for each peer that a link has attached to the router. May be empty.
  std::function<void(const Handshake&)> joined;
  std::uint64_t quota = 0;  ///< A node's quota in bytes, for the ReceiveLimits of its links.
  std::string listen;       ///< Where a node lets other nodes dial it, for its hello. May be empty.
  /// What clients may ask for. Null at a node.
  std::shared_ptr<Services> services;
  /// Called when a peer has shown a renewed certificate, with its new expiry. May be empty.
  std::function<void(Peer, const Identity&)> renewed;
};

/// A request to open a link from `endpoint` to `address`.
struct LinkRequest {
  std::shared_ptr<const Endpoint> endpoint;
  Address address;
  Role role = Role::node;  ///< The role that the peer must have.
  std::optional<Proxy> proxy;
  /// Called once, when the handshake has succeeded or the attempt has failed.
  std::function<void(const Handshake&)> done;
  /// Called once when an established link ends, in place of a line in the log. May be empty.
  std::function<void(const std::string& reason)> ended;
};

/// A cluster's links: a CAF broker for each connection and listener. A link whose handshake
/// succeeds is attached to its endpoint's router, and detached when it ends. Thread-safe, and
/// nothing here waits.
class Network {
 public:
  /// The most accepted connections that may be waiting for their handshake. One more closes the
  /// oldest, so that idle connections cannot keep sites out.
  static constexpr std::size_t max_handshakes = 512;

  /// How long a site has to answer, when another link claims its name.
  static constexpr Duration probe_timeout{3000};

  /// Raises the process's soft limit on open files, if it is too low for that many links.
  Network(System& system, LinkLimits limits, std::shared_ptr<ByteCounters> bytes);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  /// Tells every broker to end soon, whatever its peer does. The System's destructor waits for
  /// them.
  ~Network();

  /// Accepts links for `endpoint` on a listening socket.
  void accept(std::shared_ptr<const Endpoint> endpoint, Socket socket);
  /// Starts the handshake on a socket that has been dialled for `call`.
  void open(LinkRequest call, Socket socket);

  struct Shared;

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace weft::actors
