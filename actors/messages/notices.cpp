#include <fmt/core.h>

#include "actors/messages/tables.hpp"

namespace weft::actors {

constexpr std::size_t max_text_bytes = 4096;

Offset<flatbuffers::String> encode_text(PacketBuilder& packet, std::string_view text) {
  text = text.substr(0, max_text_bytes);
  return packet.builder.CreateSharedString(text.data(), text.size());
}

std::string decode_text(const flatbuffers::String& text) {
  return std::string(text.string_view().substr(0, max_text_bytes));
}

Role decode(schema::PeerRole role) {
  if (role > schema::PeerRole::MAX) {
    throw Error(fmt::format("role {} is unknown", static_cast<unsigned>(role)));
  }
  return static_cast<Role>(role);
}

Offset<schema::PeerJoined> encode(PacketBuilder& packet, const PeerJoined& message) {
  return schema::CreatePeerJoined(packet.builder, message.peer,
                                  packet.builder.CreateString(message.identity.name),
                                  static_cast<schema::PeerRole>(message.identity.role),
                                  message.identity.authenticated, message.identity.in_process);
}

PeerJoined decode(const schema::PeerJoined& table, Arrays /*arrays*/) {
  return {table.peer(),
          {table.name()->str(), decode(table.role()), table.authenticated(), table.in_process()}};
}

Offset<schema::PeerLost> encode(PacketBuilder& packet, const PeerLost& message) {
  return schema::CreatePeerLost(packet.builder, message.peer,
                                packet.builder.CreateString(message.reason));
}

PeerLost decode(const schema::PeerLost& table, Arrays /*arrays*/) {
  return {table.peer(), table.reason()->str()};
}

Offset<schema::Unreadable> encode(PacketBuilder& packet, const Unreadable& message) {
  return schema::CreateUnreadable(packet.builder, packet.builder.CreateString(message.reason));
}

Unreadable decode(const schema::Unreadable& table, Arrays /*arrays*/) {
  return {table.reason()->str()};
}

}  // namespace weft::actors
