#include "actors/node/tensor_store.hpp"

#include <fmt/core.h>

#include <utility>

#include "monitoring/instruments.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {

TensorStore::TensorStore(const SiteConfig& config,
                         std::shared_ptr<const SharedCatalog> shared_catalog,
                         std::shared_ptr<NodeCounters> counters, Streams::StartWorker start_worker,
                         Stages::Start start_stage, TensorExchange::Dial dial,
                         std::shared_ptr<const detail::Signer> signer)
    : node_context_(config, std::move(shared_catalog)),
      jobs_(node_context_, std::move(counters), std::move(signer)),
      streams_(node_context_, std::move(start_worker), std::move(dial)),
      stages_(config, node_context_, streams_.exchange(), std::move(start_stage)) {}

void TensorStore::receive(Envelope envelope, Outbox& out) {
  node_context_.refresh_catalog();
  if (envelope.from == itself) {
    from_within(envelope, out);
  } else {
    from_peer(envelope, out);
  }
}

void TensorStore::tick(Outbox& out) {
  node_context_.refresh_catalog();
  jobs_.expire(out);
}

void TensorStore::stop(const std::string& /*reason*/, Outbox& /*out*/) {
  jobs_.stop();
}

void TensorStore::from_within(Envelope& envelope, Outbox& out) {
  if (const auto* joined = envelope.as<PeerJoined>()) {
    node_context_.joined(joined->peer, joined->identity);
    streams_.joined(joined->peer, joined->identity);
  } else if (const auto* lost = envelope.as<PeerLost>()) {
    jobs_.release(lost->peer, out);
    stages_.lost(lost->peer, lost->reason, out);
    streams_.lost(lost->peer, node_context_.identity(lost->peer), lost->reason, out);
    node_context_.lost(lost->peer);
  } else if (const auto* unreadable = envelope.as<Unreadable>()) {
    throw Error(unreadable->reason);
  } else if (!streams_.from_within(envelope, out) && !jobs_.from_worker(envelope, out)) {
    throw Error("the store has no use for a message from its own node");
  }
}

void TensorStore::from_peer(Envelope& envelope, Outbox& out) {
  // Two nodes must not refuse each other's refusals for ever.
  if (envelope.as<Refusal>() != nullptr) return;

  if (const auto* unreadable = envelope.as<Unreadable>()) {
    stages_.unreadable(envelope, unreadable->reason, out);
    refuse(envelope, unreadable->reason, out);
  } else if (node_context_.identity(envelope.from).role != Role::driver) {
    if (streams_.from_node(envelope, out) || stages_.from_node(envelope, out)) return;
    refuse(envelope, "only a driver may ask that of a node", out);
  } else if (!streams_.from_driver(envelope, out) && !stages_.from_driver(envelope, out) &&
             !jobs_.from_driver(envelope, out)) {
    refuse(envelope, "that message is not a request", out);
  }
}

void TensorStore::refuse(const Envelope& envelope, const std::string& reason, Outbox& out) const {
  detail::log(LogLevel::warning,
              fmt::format("{}: refused a message from {}: {}", node_context_.node(),
                          node_context_.identity(envelope.from).name, reason));
  series(monitoring::Metric::refusals, "message").add(1);
  out.send(envelope.from, envelope.conversation, Refusal{0, reason});
}

}  // namespace weft::actors
