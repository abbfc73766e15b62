#include "actors/node/remote_ops/tensor_exchange.hpp"

#include <fmt/core.h>

#include "actors/core/receive_limits.hpp"
#include "actors/node/policy/taint_policy.hpp"

namespace weft::actors {

std::optional<Peer> TensorExchange::from_driver(Envelope& envelope, Outbox& out) {
  const Peer driver = envelope.from;
  if (auto* transfer = envelope.as<Transfer>()) {
    transfer->route = via_driver;
    park(driver, std::move(*transfer));
  } else if (const auto* request = envelope.as<Introduce>()) {
    introduce(driver, *request, out);
  } else if (const auto* parted = envelope.as<Parted>()) {
    Partner* partner = partner_of(driver, parted->ticket);
    if (partner != nullptr) close(parted->ticket, *partner, parted->reason, driver, out);
  } else {
    return {};
  }
  return driver;
}

std::optional<Peer> TensorExchange::from_node(Envelope& envelope, Outbox& out) {
  auto* transfer = envelope.as<Transfer>();
  const auto* greeting = envelope.as<Introduced>();
  const auto* parted = envelope.as<Parted>();
  if (transfer == nullptr && greeting == nullptr && parted == nullptr) return {};
  const Route ticket = transfer ? transfer->route : greeting ? greeting->ticket : parted->ticket;

  const auto entry = partners_.find(ticket);
  const auto link = entry != partners_.end() ? links_.find(entry->second.name) : links_.end();
  if (link == links_.end() || link->second != envelope.from || entry->second.closed) {
    if (parted == nullptr)
      out.send(envelope.from, front_actor, Parted{ticket, "it expects no such node"});
    return itself;
  }
  Partner& partner = entry->second;
  if (transfer != nullptr) {
    try {
      park(partner.driver, std::move(*transfer));
    } catch (const Error& error) {
      // Only the route ends, since the link carries other drivers' routes too.
      close(ticket, partner, error.what(), itself, out);
    }
  } else if (parted != nullptr) {
    close(ticket, partner, parted->reason, envelope.from, out);
  } else if (std::exchange(partner.peer, envelope.from) == itself) {
    if (const auto receive_limits = out.receive_limits(partner.peer)) receive_limits->open(ticket);
    out.send(partner.driver, front_actor, *greeting);
  }
  return partner.driver;
}

void TensorExchange::node_lost(const std::string& name, const std::string& reason, Outbox& out) {
  const Peer peer = links_.extract(name).mapped();
  for (auto& [ticket, partner] : partners_) {
    if (partner.peer == peer) close(ticket, partner, reason, peer, out);
  }
}

void TensorExchange::dialled(const Dialled& result, Outbox& out) {
  const auto entry = partners_.find(result.ticket);
  if (entry == partners_.end() || entry->second.closed) return;
  // Dialling fails too if the partner was quicker to open a link.
  if (greet(result.ticket, entry->second, out)) return;
  close(result.ticket, entry->second,
        result.failure.empty() ? "another node listens at its address" : result.failure, itself,
        out);
}

void TensorExchange::release(Peer driver, Outbox& out) {
  drivers_.erase(driver);
  for (auto& [ticket, partner] : partners_) {
    if (partner.driver == driver) close(ticket, partner, "it has lost its driver", driver, out);
  }
  std::erase_if(partners_, [&](const auto& entry) { return entry.second.driver == driver; });
}

void TensorExchange::send(Peer driver, Transfer transfer, const TaintRef& taint, Outbox& out) {
  if (transfer.route == within_node) return park(driver, std::move(transfer), taint);
  Peer to = driver;
  if (transfer.route != via_driver) {
    // The receiver hears of a closed route by itself.
    const Partner* partner = partner_of(driver, transfer.route);
    if (partner == nullptr || partner->closed || partner->peer == itself) return;
    to = partner->peer;
  }
  try {
    if (taint && !transfer.slot.fault) {
      check_release(driver, to, transfer, *taint);
      if (taint->audience)
        transfer.audience.emplace(taint->audience->begin(), taint->audience->end());
    }
    out.send(to, front_actor, transfer);
  } catch (const Error& error) {
    transfer.slot = {
        {}, detail::make_fault(fmt::format("{} (on {})", error.what(), node_context_.node()))};
    out.send(to, front_actor, transfer);
  }
}

std::optional<TensorExchange::Arrival> TensorExchange::take(Peer driver, Route route, Id transfer) {
  if (auto entry = drivers_[driver].waiting.extract({route, transfer})) {
    return std::move(entry.mapped());
  }
  if (route == via_driver || route == within_node) return {};
  const Partner* partner = partner_of(driver, route);
  if (partner == nullptr) return Arrival{{{}, detail::make_fault("the route is unknown")}};
  if (partner->closed) return Arrival{{{}, partner->closed}};
  return {};
}

std::optional<Peer> TensorExchange::peer_on(Peer driver, Route ticket) const {
  const auto entry = partners_.find(ticket);
  if (entry == partners_.end()) return {};
  const Partner& partner = entry->second;
  if (partner.driver != driver || partner.closed || partner.peer == itself) return {};
  return partner.peer;
}

void TensorExchange::count(Holdings& holdings) const {
  for (const auto& [driver, state] : drivers_) {
    for (const auto& [key, arrival] : state.waiting) actors::count(arrival.slot, holdings);
  }
}

void TensorExchange::introduce(Peer driver, const Introduce& request, Outbox& out) {
  const Route ticket = request.ticket;
  std::size_t& routes = drivers_[driver].routes;
  if (!dial_)
    return out.send(driver, front_actor, Parted{ticket, "its owner allows no direct transfers"});
  if (routes == max_routes || partners_.contains(ticket)) {
    return out.send(driver, front_actor,
                    Parted{ticket, "the ticket is taken, or there are too many"});
  }
  ++routes;
  Partner& partner = partners_[ticket] = {driver, request.partner};
  if (!request.greets) return out.send(driver, front_actor, Introduced{ticket});
  if (greet(ticket, partner, out)) return;
  try {
    dial_(request);
  } catch (const Error& error) {
    close(ticket, partner, error.what(), itself, out);
  }
}

bool TensorExchange::greet(Route ticket, Partner& partner, Outbox& out) {
  const auto link = links_.find(partner.name);
  if (link == links_.end()) return false;
  partner.peer = link->second;
  if (const auto receive_limits = out.receive_limits(partner.peer)) receive_limits->open(ticket);
  out.send(partner.peer, front_actor, Introduced{ticket});
  return true;
}

void TensorExchange::close(Route ticket, Partner& partner, const std::string& reason, Peer told_by,
                           Outbox& out) const {
  if (partner.closed) return;
  if (const auto receive_limits = out.receive_limits(partner.peer)) receive_limits->close(ticket);
  partner.closed = detail::make_fault(
      fmt::format("{}'s link to {} was lost: {}", node_context_.node(), partner.name, reason));
  for (const Peer peer : {partner.driver, partner.peer}) {
    if (peer != told_by && peer != itself) out.send(peer, front_actor, Parted{ticket, reason});
  }
}

void TensorExchange::check_release(Peer driver, Peer to, const Transfer& transfer,
                                   const Taint& taint) {
  Event event{.event = "sent",
              .what = "tensor",
              .datasets = {taint.datasets.begin(), taint.datasets.end()},
              .to = node_context_.identity(to).name};
  if (const auto reason = refusal_reason(taint, event.to)) {
    event.reason = *reason;
    node_context_.refused(driver, std::move(event));
    throw Error(*reason);
  }
  event.bytes = transfer.slot.array.spec.bytes();
  node_context_.record(driver, event);
}

void TensorExchange::park(Peer driver, Transfer&& transfer, TaintRef taint) {
  auto& waiting = drivers_[driver].waiting;
  if (waiting.size() == max_waiting) {
    throw Error(fmt::format("over {} transfers wait to be received", max_waiting));
  }
  Arrival arrival{std::move(transfer.slot), std::move(taint)};
  std::uint64_t bytes = 0;
  if (const auto& names = transfer.audience) {
    arrival.mark = std::make_shared<const Taint>(
        Taint{.audience = std::set<std::string>(names->begin(), names->end())});
    bytes = names->size() * Quota::overhead;
  }
  arrival.charge = node_context_.quota(driver).queue(arrival.slot, bytes, node_context_.node());
  waiting.try_emplace({transfer.route, transfer.transfer}, std::move(arrival));
}

TensorExchange::Partner* TensorExchange::partner_of(Peer driver, Route ticket) {
  const auto entry = partners_.find(ticket);
  return entry != partners_.end() && entry->second.driver == driver ? &entry->second : nullptr;
}

}  // namespace weft::actors
