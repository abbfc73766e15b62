#pragma once

// The notifications that a node or driver sends to its own actors. A message type marked `internal`
// is refused from a peer.

#include <string>

#include "actors/messages/packet.hpp"

namespace weft::actors {

/// Comes before anything that the peer sends.
struct PeerJoined {
  static constexpr bool internal = true;
  Peer peer = itself;
  Identity identity;
};

/// Comes after all that the peer sent.
struct PeerLost {
  static constexpr bool internal = true;
  Peer peer = itself;
  std::string reason;
};

/// Stands in for a message that could not be decoded, and has its sender and conversation.
struct Unreadable {
  static constexpr bool internal = true;
  std::string reason;
};

}  // namespace weft::actors
