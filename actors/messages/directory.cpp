#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "actors/messages/tables.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

using detail::encode_list;

Route checked_ticket(Route ticket) {
  if (ticket <= within_node) throw Error(fmt::format("{} is not a ticket", ticket));
  return ticket;
}

Offset<schema::Offer> encode_offer(PacketBuilder& packet, const Offer& offer) {
  const Listing& listing = offer.listing;
  const auto name = encode_text(packet, listing.name);
  const auto tags = packet.builder.CreateVectorOfStrings(listing.tags);
  const auto parts = encode_list(packet.builder, listing.parts, [&](const Port& part) {
    const auto spec = detail::encode(packet.builder, detail::Spec{part.dtype, part.shape});
    return schema::CreatePart(packet.builder, encode_text(packet, part.name), spec);
  });
  return schema::CreateOffer(packet.builder, static_cast<schema::OfferKind>(listing.kind), name,
                             tags, parts, offer.released, offer.trains, offer.passes_gradient);
}

Offer decode_offer(const schema::Offer& table) {
  constexpr std::size_t max_parts = 80;  // A dataset has at most 65.
  if (table.tags()->size() > Offer::max_tags || table.parts()->size() > max_parts) {
    throw Error("an offer has too many tags or parts");
  }
  const auto word = [](const flatbuffers::String* text) {
    if (text->size() > Offer::max_word_bytes) throw Error("a name or tag is too long");
    return text->str();
  };
  Listing listing{static_cast<Listing::Kind>(table.kind()), word(table.name())};
  for (const auto* tag : *table.tags()) listing.tags.push_back(word(tag));
  for (const auto* part : *table.parts()) {
    const detail::Spec spec = detail::decode(*part->spec());
    listing.parts.push_back({word(part->name()), spec.shape, spec.dtype});
  }
  return {std::move(listing), table.released(), table.trains(), table.passes_gradient()};
}

}  // namespace

std::string describe_absence(const std::vector<Offer>& offers, Listing::Kind kind,
                             const std::string& name) {
  constexpr std::array kinds{"tensor", "dataset", "model"};
  std::string names;
  for (const Offer& offer : offers) {
    if (offer.listing.kind != kind) continue;
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", offer.listing.name);
  }
  return detail::printable(fmt::format("it has no {} \"{}\"; it publishes {}",
                                       kinds.at(static_cast<std::size_t>(kind)), name,
                                       names.empty() ? "none" : names));
}

void check_tensor_fits(std::uint64_t bytes, std::uint64_t tensor_bytes,
                       std::uint64_t driver_bytes) {
  const std::uint64_t most = std::min(tensor_bytes, driver_bytes);
  if (bytes <= most) return;
  throw Error(fmt::format("a tensor of {} bytes is over the node's {} of {}", bytes,
                          most == driver_bytes ? "quota" : "limit", most));
}

Offset<schema::Describe> encode(PacketBuilder& packet, const Describe& message) {
  return schema::CreateDescribe(packet.builder, message.request);
}

Describe decode(const schema::Describe& table, Arrays /*arrays*/) {
  return {table.request()};
}

Offset<schema::Catalogue> encode(PacketBuilder& packet, const Catalogue& message) {
  const auto offers = encode_list(packet.builder, message.offers,
                                  [&](const Offer& offer) { return encode_offer(packet, offer); });
  return schema::CreateCatalogue(packet.builder, message.request, offers, message.holdings.tensors,
                                 message.holdings.bytes, encode_text(packet, message.device),
                                 message.tensor_bytes, message.driver_bytes);
}

Catalogue decode(const schema::Catalogue& table, Arrays /*arrays*/) {
  if (table.offers()->size() > Catalogue::max_offers) throw Error("there are too many offers");
  Catalogue message{table.request(), {}, {table.tensors(), table.bytes()}};
  if (table.device() != nullptr) message.device = decode_text(*table.device());
  message.tensor_bytes = table.tensor_bytes();
  message.driver_bytes = table.driver_bytes();
  for (const auto* offer : *table.offers()) {
    // A newer node may offer kinds of things that this version cannot use.
    if (offer->kind() <= schema::OfferKind::MAX) message.offers.push_back(decode_offer(*offer));
  }
  return message;
}

Offset<schema::Introduce> encode(PacketBuilder& packet, const Introduce& message) {
  const auto partner = encode_text(packet, message.partner);
  return schema::CreateIntroduce(packet.builder, message.ticket, partner, message.greets,
                                 encode_text(packet, message.address));
}

Introduce decode(const schema::Introduce& table, Arrays /*arrays*/) {
  check_name(table.partner()->string_view(), Role::node);
  return {checked_ticket(table.ticket()), table.partner()->str(), table.greets(),
          decode_text(*table.address())};
}

Offset<schema::Introduced> encode(PacketBuilder& packet, const Introduced& message) {
  return schema::CreateIntroduced(packet.builder, message.ticket);
}

Introduced decode(const schema::Introduced& table, Arrays /*arrays*/) {
  return {checked_ticket(table.ticket())};
}

Offset<schema::Parted> encode(PacketBuilder& packet, const Parted& message) {
  return schema::CreateParted(packet.builder, message.ticket, encode_text(packet, message.reason));
}

Parted decode(const schema::Parted& table, Arrays /*arrays*/) {
  return {checked_ticket(table.ticket()), decode_text(*table.reason())};
}

Offset<schema::Dialled> encode(PacketBuilder& packet, const Dialled& message) {
  return schema::CreateDialled(packet.builder, message.ticket,
                               encode_text(packet, message.failure));
}

Dialled decode(const schema::Dialled& table, Arrays /*arrays*/) {
  return {table.ticket(), table.failure()->str()};
}

}  // namespace weft::actors
