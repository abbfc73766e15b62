#pragma once

// The packets of schema/requests.fbs. Their bodies are opaque here.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "actors/messages/packet.hpp"

namespace weft::actors {

using Body = std::vector<std::uint8_t>;

/// How much larger than its body the parcel frame of a request or an answer may be.
inline constexpr std::size_t request_overhead_bytes = 256;

/// Both throw for a body over `max_request_bytes`.
Packet pack_request(std::span<const std::uint8_t> body);
Packet pack_answer(std::span<const std::uint8_t> body);
Packet pack_refused_request(std::string_view reason);

/// Both throw an Error if the packet is malformed. unpack_answer() throws a RequestRefused for a
/// refusal.
Body unpack_request(const Packet& packet);
Body unpack_answer(const Packet& packet);

}  // namespace weft::actors
