#include "actors/node/remote_ops/streams.hpp"

#include <fmt/core.h>

#include "actors/core/actor_ids.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

Streams::Streams(NodeContext& node_context, StartWorker start_worker, TensorExchange::Dial dial)
    : node_context_(node_context),
      start_worker_(std::move(start_worker)),
      exchange_(node_context, std::move(dial)),
      next_id_(first_stream) {}

bool Streams::from_driver(Envelope& envelope, Outbox& out) {
  const Peer driver = envelope.from;
  if (auto* steps = envelope.as<Steps>()) {
    stream_of(driver, steps->device).push(std::move(steps->list));
  } else if (auto* assignment = envelope.as<Assignment>()) {
    const Conversation stream = stream_of(driver, assignment->device).id();
    const Attachments attachments{
        .charge = node_context_.quota(driver).queue(assignment->share.spec.bytes())};
    out.post(engine, stream, Differentiate{envelope.conversation, std::move(*assignment)},
             attachments);
  } else if (const auto* question = envelope.as<Describe>()) {
    const SiteCatalog& catalog = node_context_.catalog();
    out.send(driver, envelope.conversation,
             Catalogue{question->request, catalog.offers(node_context_.identity(driver).name),
                       holdings(), to_string(catalog.device()), node_context_.limits().tensor_bytes,
                       node_context_.limits().driver_bytes});
  } else if (!exchange_.from_driver(envelope, out)) {
    return false;
  }
  advance(driver, out);
  return true;
}

bool Streams::from_node(Envelope& envelope, Outbox& out) {
  const std::optional<Peer> driver = exchange_.from_node(envelope, out);
  if (driver) advance(*driver, out);
  return driver.has_value();
}

bool Streams::from_within(Envelope& envelope, Outbox& out) {
  if (const auto* dialled = envelope.as<Dialled>()) {
    exchange_.dialled(*dialled, out);
    return true;
  }
  if (envelope.conversation < first_stream) return false;
  // A message about a stream that has ended is dropped.
  const auto entry = by_id_.find(envelope.conversation);
  if (entry == by_id_.end()) return true;
  Stream& stream = *entry->second;
  if (auto* answer = envelope.as<Computed>()) {
    stream.answer(std::move(*answer));
  } else if (auto* expansion = envelope.as<Expansion>()) {
    try {
      stream.expand(std::move(*expansion));
    } catch (const Error& error) {
      expel(stream.driver(), error.what(), out);
      return true;
    }
  } else {
    return false;
  }
  advance(stream.driver(), out);
  return true;
}

void Streams::joined(Peer peer, const Identity& identity) {
  if (identity.role == Role::node) exchange_.node_joined(peer, identity.name);
}

void Streams::lost(Peer peer, const Identity& identity, const std::string& reason, Outbox& out) {
  if (identity.role == Role::node) {
    exchange_.node_lost(identity.name, reason, out);
    // advance() may erase the driver's entry.
    for (auto next = by_driver_.begin(); next != by_driver_.end();) advance((next++)->first, out);
  } else {
    release(peer, out);
  }
}

void Streams::release(Peer driver, Outbox& out) {
  exchange_.release(driver, out);
  const auto entry = by_driver_.extract(driver);
  if (!entry) return;
  for (const auto& [device, stream] : entry.mapped()) {
    by_id_.erase(stream.id());
    for (const ActorId actor : {worker_of(device), engine}) out.post(actor, stream.id(), Forget{});
  }
}

Stream& Streams::stream_of(Peer driver, Device device) {
  auto& streams = by_driver_[driver];
  if (const auto known = streams.find(device); known != streams.end()) return known->second;
  start_worker_(device);
  const Conversation id = next_id_++;
  Stream& stream =
      streams.try_emplace(device, id, driver, device, node_context_, exchange_).first->second;
  by_id_[id] = &stream;
  return stream;
}

void Streams::advance(Peer driver, Outbox& out) {
  const auto entry = by_driver_.find(driver);
  try {
    // One device's stream may send what another's waits for.
    for (bool advanced = entry != by_driver_.end(); std::exchange(advanced, false);) {
      for (auto& [device, stream] : entry->second) advanced |= stream.advance(out);
    }
  } catch (const std::exception& error) {
    expel(driver, error.what(), out);
  }
}

void Streams::expel(Peer driver, const std::string& reason, Outbox& out) {
  detail::log(LogLevel::warning,
              fmt::format("{}: ended a driver's streams: {}", node_context_.node(), reason));
  release(driver, out);
  out.send(driver, front_actor, Refusal{0, reason});
}

Holdings Streams::holdings() const {
  Holdings holdings;
  for (const auto& [id, stream] : by_id_) stream->count(holdings);
  exchange_.count(holdings);
  return holdings;
}

}  // namespace weft::actors
