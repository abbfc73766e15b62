#pragma once

// Converts each message to its FlatBuffers table and back. Each group of messages is defined in a
// file of its own. A decoder takes a verified table and validates its contents, so that protocols
// can trust the result.

#include <span>
#include <vector>

#include "actors/messages/message.hpp"
#include "messages_generated.h"
#include "runtime/plan/codec.hpp"

namespace weft::actors {

using detail::Offset;

/// A packet that is being encoded.
struct PacketBuilder {
  detail::Builder builder;
  std::vector<detail::Array> arrays;
};
using Arrays = std::span<const detail::Array>;

// notices.cpp
/// Text for people, such as a reason. Both cut it at 4,096 bytes.
Offset<flatbuffers::String> encode_text(PacketBuilder& packet, std::string_view text);
std::string decode_text(const flatbuffers::String& text);
Role decode(schema::PeerRole role);
Offset<schema::PeerJoined> encode(PacketBuilder& packet, const PeerJoined& message);
PeerJoined decode(const schema::PeerJoined& table, Arrays arrays);
Offset<schema::PeerLost> encode(PacketBuilder& packet, const PeerLost& message);
PeerLost decode(const schema::PeerLost& table, Arrays arrays);
Offset<schema::Unreadable> encode(PacketBuilder& packet, const Unreadable& message);
Unreadable decode(const schema::Unreadable& table, Arrays arrays);

// training.cpp
Offset<schema::Evaluation> encode_evaluation(PacketBuilder& packet,
                                             const std::optional<Evaluation>& given);
std::optional<Evaluation> decode_evaluation(const schema::Evaluation* table);
Offset<schema::Survey> encode(PacketBuilder& packet, const Survey& message);
Survey decode(const schema::Survey& table, Arrays arrays);
Offset<schema::Surveyed> encode(PacketBuilder& packet, const Surveyed& message);
Surveyed decode(const schema::Surveyed& table, Arrays arrays);
Offset<schema::Install> encode(PacketBuilder& packet, const Install& message);
Install decode(const schema::Install& table, Arrays arrays);
Offset<schema::AwaitingApproval> encode(PacketBuilder& packet, const AwaitingApproval& message);
AwaitingApproval decode(const schema::AwaitingApproval& table, Arrays arrays);
Offset<schema::MissingWeights> encode(PacketBuilder& packet, const MissingWeights& message);
MissingWeights decode(const schema::MissingWeights& table, Arrays arrays);
Offset<schema::FrozenWeights> encode(PacketBuilder& packet, const FrozenWeights& message);
FrozenWeights decode(const schema::FrozenWeights& table, Arrays arrays);
Offset<schema::Installed> encode(PacketBuilder& packet, const Installed& message);
Installed decode(const schema::Installed& table, Arrays arrays);
Offset<schema::Run> encode(PacketBuilder& packet, const Run& message);
Run decode(const schema::Run& table, Arrays arrays);
Offset<schema::Progress> encode(PacketBuilder& packet, const Progress& message);
Progress decode(const schema::Progress& table, Arrays arrays);
Offset<schema::Trained> encode(PacketBuilder& packet, const Trained& message);
Trained decode(const schema::Trained& table, Arrays arrays);
Offset<schema::Fetch> encode(PacketBuilder& packet, const Fetch& message);
Fetch decode(const schema::Fetch& table, Arrays arrays);
Offset<schema::Outcome> encode(PacketBuilder& packet, const Outcome& message);
Outcome decode(const schema::Outcome& table, Arrays arrays);
Offset<schema::Cancel> encode(PacketBuilder& packet, const Cancel& message);
Cancel decode(const schema::Cancel& table, Arrays arrays);
Offset<schema::Forget> encode(PacketBuilder& packet, const Forget& message);
Forget decode(const schema::Forget& table, Arrays arrays);
Offset<schema::Refusal> encode(PacketBuilder& packet, const Refusal& message);
Refusal decode(const schema::Refusal& table, Arrays arrays);

// streams.cpp
Offset<schema::Steps> encode(PacketBuilder& packet, const Steps& message);
Steps decode(const schema::Steps& table, Arrays arrays);
Offset<schema::Transfer> encode(PacketBuilder& packet, const Transfer& message);
Transfer decode(const schema::Transfer& table, Arrays arrays);
Offset<schema::Acknowledged> encode(PacketBuilder& packet, const Acknowledged& message);
Acknowledged decode(const schema::Acknowledged& table, Arrays arrays);
Offset<schema::Assignment> encode(PacketBuilder& packet, const Assignment& message);
Assignment decode(const schema::Assignment& table, Arrays arrays);
Offset<schema::Staged> encode(PacketBuilder& packet, const Staged& message);
Staged decode(const schema::Staged& table, Arrays arrays);
Offset<schema::Compute> encode(PacketBuilder& packet, const Compute& message);
Compute decode(const schema::Compute& table, Arrays arrays);
Offset<schema::Copy> encode(PacketBuilder& packet, const Copy& message);
Copy decode(const schema::Copy& table, Arrays arrays);
Offset<schema::Invoke> encode(PacketBuilder& packet, const Invoke& message);
Invoke decode(const schema::Invoke& table, Arrays arrays);
Offset<schema::Computed> encode(PacketBuilder& packet, const Computed& message);
Computed decode(const schema::Computed& table, Arrays arrays);
Offset<schema::Differentiate> encode(PacketBuilder& packet, const Differentiate& message);
Differentiate decode(const schema::Differentiate& table, Arrays arrays);
Offset<schema::Expansion> encode(PacketBuilder& packet, const Expansion& message);
Expansion decode(const schema::Expansion& table, Arrays arrays);
Offset<schema::Decision> encode(PacketBuilder& packet, const Decision& message);
Decision decode(const schema::Decision& table, Arrays arrays);
Offset<schema::Nudge> encode(PacketBuilder& packet, const Nudge& message);
Nudge decode(const schema::Nudge& table, Arrays arrays);

// stages.cpp
Offset<schema::InstallStage> encode(PacketBuilder& packet, const InstallStage& message);
InstallStage decode(const schema::InstallStage& table, Arrays arrays);
Offset<schema::LoadStage> encode(PacketBuilder& packet, const LoadStage& message);
LoadStage decode(const schema::LoadStage& table, Arrays arrays);
Offset<schema::SaveStage> encode(PacketBuilder& packet, const SaveStage& message);
SaveStage decode(const schema::SaveStage& table, Arrays arrays);
Offset<schema::RunStage> encode(PacketBuilder& packet, const RunStage& message);
RunStage decode(const schema::RunStage& table, Arrays arrays);
Offset<schema::UpdateStage> encode(PacketBuilder& packet, const UpdateStage& message);
UpdateStage decode(const schema::UpdateStage& table, Arrays arrays);
Offset<schema::StageTensors> encode(PacketBuilder& packet, const StageTensors& message);
StageTensors decode(const schema::StageTensors& table, Arrays arrays);
Offset<schema::StageReply> encode(PacketBuilder& packet, const StageReply& message);
StageReply decode(const schema::StageReply& table, Arrays arrays);

// directory.cpp
Offset<schema::Describe> encode(PacketBuilder& packet, const Describe& message);
Describe decode(const schema::Describe& table, Arrays arrays);
Offset<schema::Catalogue> encode(PacketBuilder& packet, const Catalogue& message);
Catalogue decode(const schema::Catalogue& table, Arrays arrays);
Offset<schema::Introduce> encode(PacketBuilder& packet, const Introduce& message);
Introduce decode(const schema::Introduce& table, Arrays arrays);
Offset<schema::Introduced> encode(PacketBuilder& packet, const Introduced& message);
Introduced decode(const schema::Introduced& table, Arrays arrays);
Offset<schema::Parted> encode(PacketBuilder& packet, const Parted& message);
Parted decode(const schema::Parted& table, Arrays arrays);
Offset<schema::Dialled> encode(PacketBuilder& packet, const Dialled& message);
Dialled decode(const schema::Dialled& table, Arrays arrays);

}  // namespace weft::actors
