#pragma once

#include <variant>

#include "actors/messages/directory.hpp"
#include "actors/messages/notices.hpp"
#include "actors/messages/packet.hpp"
#include "actors/messages/streams.hpp"
#include "actors/messages/training.hpp"

namespace weft::actors {

/// All that actors can say. A new message needs a place here, a table in the union of
/// schema/messages.fbs, and its two functions in tables.hpp.
using Message = std::variant<
    PeerJoined, PeerLost, Unreadable,                                                         //
    Install, Installed, Run, Progress, Trained, Fetch, Outcome, Cancel, Forget, Refusal,      //
    Survey, Surveyed, AwaitingApproval,                                                       //
    Steps, Transfer, Assignment, Staged, Describe, Catalogue, Introduce, Introduced, Parted,  //
    Acknowledged,                                                                             //
    Compute, Copy, Invoke, Computed, Differentiate, Expansion, Decision, Nudge, Dialled>;

/// Throws if the packet would be over a limit. Internal messages have none.
Packet pack(Conversation conversation, const Message& message);

/// Verifies the bytes and all that they say. Throws an Error that names what is wrong.
Message unpack(const Packet& packet, Peer from);

/// Whether it is a small message of a stream or a pass, whose receiver will soon be done with it.
bool is_brief(Packet& packet);

}  // namespace weft::actors
