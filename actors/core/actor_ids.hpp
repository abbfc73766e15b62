#pragma once

// The ids by which the actors of a node address each other. The tensor store is `front_actor`.

#include "actors/core/protocol.hpp"

namespace weft::actors {

/// The autograd engine.
inline constexpr ActorId engine = 2;

constexpr ActorId worker_of(Device device) {
  return 256 * (1 + static_cast<ActorId>(device.kind)) + device.index;
}

/// The name of a node's device, as to_string(Place) gives it.
inline std::string place_name(const std::string& node, Device device) {
  return device == cpu() ? node : node + "/" + to_string(device);
}

/// The tensor store gives each job and each stream a conversation id. Those of streams start here.
inline constexpr Conversation first_stream = Conversation{1} << 62;

}  // namespace weft::actors
