#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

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

/// How a handshake ended.
struct Handshake {
  Peer peer = itself;  ///< `itself` if it failed.
  Identity identity;
  std::string failure;
  std::string address;   ///< The other end.
  bool dialled = false;  ///< Whether this end did.
};

// The functions in the next two are called on the thread that serves all sockets, so they must not
// wait.

/// A party, as the network sees it.
struct Endpoint {
  std::shared_ptr<Router> router;
  Security security;
  /// Takes the way to an observer, which waits for one packet.
  std::function<void(const Identity&, std::shared_ptr<Connection>)> report;
  /// Hears of each peer that a link has attached. May be empty.
  std::function<void(const Handshake&)> joined;
  std::uint64_t quota = 0;  ///< Of a node, as its ReceiveLimits takes it.
};

/// A link that a party wants.
struct LinkRequest {
  std::shared_ptr<const Endpoint> endpoint;
  Address address;
  Role role = Role::node;  ///< That the peer must have.
  std::optional<Proxy> proxy;
  /// Called once.
  std::function<void(const Handshake&)> done;
  /// Called once if the handshake succeeded, in place of a line in the log. May be empty.
  std::function<void(const std::string& reason)> ended;
};

/// A cluster's links: a CAF broker for each connection and listener. A link whose handshake
/// succeeds is attached to its party, and detached when it ends. Thread-safe, and nothing here
/// waits.
class Network {
 public:
  /// Of accepted connections. One more ends the oldest, so that idle strangers keep nobody out.
  static constexpr std::size_t max_handshakes = 512;

  /// How long a site has to answer, when another link claims its name.
  static constexpr Duration probe_timeout{3000};

  /// Raises the process's soft limit on open files, if it is too low for that many links.
  Network(System& system, LinkLimits limits, std::shared_ptr<ByteCounters> bytes);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  /// Has every broker end soon, whatever its peer does. The system waits for them.
  ~Network();

  /// Takes a socket that listens.
  void accept(std::shared_ptr<const Endpoint> endpoint, Socket socket);
  /// Takes a socket that has been dialled for `call`.
  void open(LinkRequest call, Socket socket);

  struct Shared;

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace weft::actors
