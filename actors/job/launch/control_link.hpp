#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/net/launch_messages.hpp"
#include "actors/net/link.hpp"
#include "actors/net/secret_certificate.hpp"
#include "actors/net/security.hpp"
#include "actors/net/socket.hpp"

namespace weft::job {

/// How one rank proves that it belongs to a launch. Rank 0 has a driver's certificate, and each
/// other rank that of its node.
class RankCredentials {
 public:
  RankCredentials(const std::string& secret, int rank);

  const actors::Identity& identity() const { return identity_; }
  const actors::Security& security() const { return security_; }

 private:
  actors::Identity identity_;
  actors::SecretCertificate certificate_;
  actors::Security security_;
};

/// The link between rank 0's `weft` process and another rank's. It is an ordinary link, with TLS
/// and heartbeats, that carries only rank 0's LaunchState. It outlasts drivers' clusters and nodes,
/// so a rank learns of the driver's end even if the driver never asked for nodes. Nothing here
/// waits.
class ControlLink {
 public:
  ControlLink(actors::Socket socket, const RankCredentials& own, actors::TlsSession::Side side);

  /// Reads what has arrived, and writes what is due. Throws the cause once the link has ended;
  /// state() then still has what came before.
  void exchange();
  void send(const actors::LaunchState& state);
  /// Tells the peer why the link ends, if the socket has room.
  void say_goodbye(const std::string& reason);

  int descriptor() const { return socket_.descriptor(); }
  const actors::LinkEnds& ends() const { return ends_; }
  /// None until the handshake is done.
  const std::optional<actors::Identity>& peer() const { return peer_; }
  /// The last state that the peer has sent.
  const std::optional<actors::LaunchState>& state() const { return state_; }

 private:
  void receive(std::span<const char> bytes, actors::Time now);
  void flush();

  actors::Socket socket_;
  actors::LinkEnds ends_;
  actors::Link link_;
  std::vector<char> unsent_;
  std::optional<actors::Identity> peer_;
  std::optional<actors::LaunchState> state_;
};

/// Waits until one of the descriptors is readable, a signal comes, or `poll_interval` has passed.
void wait_briefly(const std::vector<int>& descriptors);

}  // namespace weft::job
