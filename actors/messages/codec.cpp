#include <fmt/core.h>

#include <utility>

#include "actors/messages/tables.hpp"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

template <class Table>
Table* table_of(Offset<Table>);

/// The table that a message type is encoded as.
template <class T>
using TableOf = std::remove_pointer_t<decltype(table_of(
    encode(std::declval<PacketBuilder&>(), std::declval<T>())))>;

template <class T>
constexpr schema::Body kind_of = schema::BodyTraits<TableOf<T>>::enum_value;

template <class T>
concept Internal = T::internal;

/// Tries the message types from the I-th on.
template <std::size_t I = 0>
Message decode_body(const schema::Message& root, Arrays arrays, Peer from) {
  if constexpr (I == std::variant_size_v<Message>) {
    throw Error(fmt::format("message type {} is unknown", static_cast<unsigned>(root.body_type())));
  } else {
    using T = std::variant_alternative_t<I, Message>;
    if (root.body_type() != kind_of<T>) return decode_body<I + 1>(root, arrays, from);
    if (Internal<T> && from != itself) {
      throw Error(fmt::format("a peer may not send {}", schema::EnumNameBody(kind_of<T>)));
    }
    return decode(*static_cast<const TableOf<T>*>(root.body()), arrays);
  }
}

void check_limits(const PacketBuilder& packet) {
  check_message_bytes(packet.builder.GetSize());
  check_tensor_count(packet.arrays.size());
  check_tensor_bytes(bytes_of(packet.arrays));
}

bool verify(const Packet& packet) {
  return packet.verified || detail::verified<schema::Message>(packet.bytes) != nullptr;
}

}  // namespace

Packet pack(Conversation conversation, const Message& message) {
  PacketBuilder packet;
  const bool internal = std::visit(
      [&]<class T>(const T& body) {
        const auto table = encode(packet, body);
        packet.builder.Finish(schema::CreateMessage(packet.builder, kind_of<T>, table.Union()));
        return Internal<T>;
      },
      message);

  if (!internal) check_limits(packet);

  const std::uint8_t* bytes = packet.builder.GetBufferPointer();
  return {conversation, {bytes, bytes + packet.builder.GetSize()}, std::move(packet.arrays), {}};
}

Message unpack(const Packet& packet, Peer from) {
  if (!packet.refusal.empty()) throw Error(packet.refusal);
  if (!verify(packet)) throw Error("the message is not a valid FlatBuffer");
  return decode_body(*schema::GetMessage(packet.bytes.data()), packet.arrays, from);
}

bool is_brief(Packet& packet) {
  constexpr std::size_t small = std::size_t{64} << 10;
  if (packet.bytes.size() > small) return false;
  packet.verified = verify(packet);
  if (!packet.verified) return false;
  using enum schema::Body;
  switch (schema::GetMessage(packet.bytes.data())->body_type()) {
    case Transfer:
    case Assignment:
    case Staged:
    case Computed:
    case Expansion: return true;
    case Steps: return bytes_of(packet.arrays) <= 16 * small;  // A plan's weights are hashed.
    case Differentiate: return bytes_of(packet.arrays) <= small / 4;
    case Compute: return packet.attachments.is_brief;
    default: return false;
  }
}

}  // namespace weft::actors
