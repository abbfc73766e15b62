#pragma once

#include <variant>

#include "actors/messages/directory.hpp"
#include "actors/messages/notices.hpp"
#include "actors/messages/packet.hpp"
#include "actors/messages/stages.hpp"
#include "actors/messages/streams.hpp"
#include "actors/messages/training.hpp"

namespace weft::actors {

/// Every message that actors exchange. A new message needs an entry here, a table in the union of
/// schema/messages.fbs, and its encode() and decode() in tables.hpp.
using Message = std::variant<
    PeerJoined, PeerLost, Unreadable,                                                         //
    Install, Installed, Run, Progress, Trained, Fetch, Outcome, Cancel, Forget, Refusal,      //
    Survey, Surveyed, AwaitingApproval, MissingWeights, FrozenWeights,                        //
    Steps, Transfer, Assignment, Staged, Describe, Catalogue, Introduce, Introduced, Parted,  //
    Acknowledged,                                                                             //
    InstallStage, LoadStage, SaveStage, RunStage, UpdateStage, StageTensors, StageReply,      //
    Compute, Copy, Invoke, Computed, Differentiate, Expansion, Decision, Nudge, Dialled>;

/// Encodes a message. Throws if the packet would be over a size limit. Internal messages have no
/// limits.
Packet pack(Conversation conversation, const Message& message);

/// Decodes a packet, and validates its bytes and its contents. Throws an Error that names what is
/// wrong.
Message unpack(const Packet& packet, Peer from);

/// Whether the packet is a small message of a stream or a backward pass, which its receiver can
/// handle quickly. May verify the packet, and then sets `verified`.
bool is_brief(Packet& packet);

}  // namespace weft::actors
