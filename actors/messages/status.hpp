#pragma once

// The one packet that an observer gets. No actor receives it, so it is not a Message.

#include <weft/status.hpp>

#include "actors/messages/packet.hpp"

namespace weft::actors {

/// Throws if the packet would be over the size limit of a message.
Packet pack_status(const Status& status);
/// Throws if the packet is not a valid status.
Status unpack_status(const Packet& packet);

}  // namespace weft::actors
