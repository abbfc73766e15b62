#include "actors/net/request_packets.hpp"

#include <fmt/core.h>

#include <weft/requests.hpp>

#include "requests_generated.h"
#include "runtime/base/verify_flatbuffer.hpp"

namespace weft::actors {
namespace {

/// A refusal may quote a job file's error, which has several lines.
constexpr std::size_t max_refusal_bytes = std::size_t{16} << 10;

void check_body_size(std::string_view what, std::size_t bytes) {
  if (bytes <= max_request_bytes) return;
  throw Error(
      fmt::format("{} of {} bytes is over the limit of {}", what, bytes, max_request_bytes));
}

template <class Table>
Packet finish_packet(flatbuffers::FlatBufferBuilder& builder, flatbuffers::Offset<Table> root) {
  builder.Finish(root);
  const std::uint8_t* bytes = builder.GetBufferPointer();
  return {.bytes = {bytes, bytes + builder.GetSize()}};
}

Body copy_body(std::string_view what, const flatbuffers::Vector<std::uint8_t>& body) {
  check_body_size(what, body.size());
  return {body.data(), body.data() + body.size()};
}

}  // namespace

Packet pack_request(std::span<const std::uint8_t> body) {
  check_body_size("a request", body.size());
  flatbuffers::FlatBufferBuilder builder(body.size() + request_overhead_bytes);
  return finish_packet(
      builder, schema::CreateRequest(builder, builder.CreateVector(body.data(), body.size())));
}

Packet pack_answer(std::span<const std::uint8_t> body) {
  check_body_size("an answer", body.size());
  flatbuffers::FlatBufferBuilder builder(body.size() + request_overhead_bytes);
  return finish_packet(
      builder, schema::CreateAnswer(builder, builder.CreateVector(body.data(), body.size())));
}

Packet pack_refused_request(std::string_view reason) {
  flatbuffers::FlatBufferBuilder builder;
  const auto body = builder.CreateVector(Body());
  const auto text = builder.CreateString(std::string(reason.substr(0, max_refusal_bytes)));
  return finish_packet(builder, schema::CreateAnswer(builder, body, text));
}

Body unpack_request(const Packet& packet) {
  const auto* request = detail::verified<schema::Request>(packet.bytes);
  if (request == nullptr) throw Error("the request is not a valid FlatBuffer");
  return copy_body("a request", *request->body());
}

Body unpack_answer(const Packet& packet) {
  const auto* answer = detail::verified<schema::Answer>(packet.bytes);
  if (answer == nullptr) throw Error("the answer is not a valid FlatBuffer");
  if (const auto* refusal = answer->refusal()) {
    throw RequestRefused(std::string(refusal->string_view().substr(0, max_refusal_bytes)));
  }
  return copy_body("an answer", *answer->body());
}

}  // namespace weft::actors
