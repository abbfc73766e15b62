#include "actors/driver/dispatcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "actors/core/receive_limits.hpp"
#include "actors/driver/share_constants.hpp"
#include "monitoring/instruments.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

std::string describe_loss(const std::string& node, const std::string& reason) {
  return detail::printable(fmt::format("{} was lost: {}", node, reason));
}

Transfer failed_transfer(Id transfer, std::string cause) {
  return {via_driver, transfer, {{}, detail::make_fault(std::move(cause))}};
}

monitoring::Series& relayed_bytes() {
  static monitoring::Series& bytes = series(monitoring::Metric::relayed_bytes);
  return bytes;
}

}  // namespace

class Dispatcher::FrontActor final : public Protocol {
 public:
  explicit FrontActor(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  void receive(Envelope envelope, Outbox& /*out*/) override {
    {
      const Lock lock = dispatcher_.lock();
      dispatcher_.receive(envelope);
    }
    dispatcher_.notify();
  }

  void tick(Outbox& /*out*/) override {
    Lock lock = dispatcher_.lock();
    dispatcher_.flush_at_ = never;
    dispatcher_.flush(lock);
  }

  Time next_deadline() const override {
    const Lock lock = dispatcher_.lock();
    return dispatcher_.flush_at_;
  }

  void stop(const std::string& reason, Outbox& /*out*/) override {
    const Lock lock = dispatcher_.lock();
    dispatcher_.stopped_ = reason;
    dispatcher_.members_.clear();
    dispatcher_.unflushed_.clear();
    dispatcher_.notify();
  }

 private:
  Dispatcher& dispatcher_;
};

Dispatcher::Dispatcher(std::shared_ptr<Router> router, Environment& environment,
                       DriverTimeouts timeouts)
    : router_(std::move(router)),
      environment_(environment),
      timeouts_(timeouts),
      routes_([this](Peer to, const Message& message) { send(to, message); }) {
  relayed_bytes();  // Create the counter at 0, or Prometheus would miss its first increase.
}

std::unique_ptr<Protocol> Dispatcher::make_front_actor() {
  return std::make_unique<FrontActor>(*this);
}

std::optional<std::string> Dispatcher::loss(Lock& /*lock*/, const Contact& node) {
  const auto& reason = stopped_ ? stopped_ : members_[node.peer].lost;
  return reason ? std::optional(describe_loss(node.name, *reason)) : std::nullopt;
}

void Dispatcher::check(Lock& lock, const Contact& node) {
  if (const auto cause = loss(lock, node)) throw Error(*cause);
}

void Dispatcher::forget(Peer peer) {
  const Lock held = lock();
  members_.erase(peer);
  unflushed_.erase(peer);
}

void Dispatcher::push(Lock& /*lock*/, const Place& place, Step step, std::size_t bytes) {
  StreamQueue* queue = queue_of(place);
  if (queue == nullptr) return;
  const std::size_t weight = 1 + bytes / bytes_per_weight;
  // A tensor may be as large as a whole message, so a large one travels alone.
  if (weight >= batch_weight) flush(contact_of(place).peer, place.device(), *queue);
  queue->steps.push_back(std::move(step));
  queue->busy = true;
  added(stream_at(place), *queue, weight);
}

void Dispatcher::free(Lock& /*lock*/, const Place& place, Id value) {
  StreamQueue* queue = queue_of(place);
  if (queue == nullptr) return;
  append_free(queue->steps, value);
  added(stream_at(place), *queue, 1);
}

void Dispatcher::make_room(Lock& lock, const Place& place) {
  StreamQueue* queue = queue_of(place);
  if (queue == nullptr || queue->unmarked < window_weight) return;
  const Id marker = detail::next_id();
  const Id previous = std::exchange(queue->marker, marker);
  queue->unmarked = 0;
  expect(lock, contact_of(place), marker);
  push(lock, place, Send{.transfer = marker});
  if (previous != 0) await(lock, contact_of(place), previous, deadline());
}

void Dispatcher::flush(Lock& /*lock*/) {
  for (const Peer peer : std::exchange(unflushed_, {})) {
    for (auto& [device, queue] : members_[peer].queues) flush(peer, device, queue);
  }
}

std::vector<Device> Dispatcher::devices(Lock& /*lock*/, const Contact& node, bool busy) {
  std::vector<Device> found;
  for (auto& [device, queue] : members_[node.peer].queues) {
    if (std::exchange(queue.busy, false) || !busy) found.push_back(device);
  }
  return found;
}

void Dispatcher::close(Lock& /*lock*/, const Place& place) {
  const auto member = members_.find(contact_of(place).peer);
  if (member != members_.end()) member->second.queues.erase(place.device());
}

std::map<StreamKey, Acknowledged> Dispatcher::acknowledge(Lock& lock, const std::string& error,
                                                          const std::set<StreamKey>& asked,
                                                          Time deadline) {
  std::map<StreamKey, Id> requests;
  for (auto& [peer, member] : members_) {
    if (member.lost) continue;
    for (auto& [device, queue] : member.queues) {
      const StreamKey stream(peer, device);
      Id request = 0;
      if (asked.contains(stream)) {
        request = requests[stream] = detail::next_id();
        expected_[request].from = peer;
      }
      queue.steps.emplace_back(Acknowledge{error, request});
      added(stream, queue, 1);
    }
  }
  std::map<StreamKey, Acknowledged> answers;
  for (const auto& [stream, request] : requests) {
    const std::optional<Message>& slot = expected_[request].answer;
    wait(lock, deadline, [&, peer = stream.first] {
      const auto member = members_.find(peer);
      return slot || member == members_.end() || member->second.lost;
    });
    if (const auto* answer = slot ? std::get_if<Acknowledged>(&*slot) : nullptr) {
      answers[stream] = *answer;
    }
    expected_.erase(request);
  }
  return answers;
}

void Dispatcher::send(Peer to, const Message& message) {
  router_->send(front_actor, to, pack(front_actor, message));
}

Route Dispatcher::route(Lock& lock, const Contact& a, const Contact& b) {
  std::optional<Route> route;
  const auto known = [&] {
    route = loss(lock, a) || loss(lock, b) ? via_driver : routes_.route(a, b);
    return route.has_value();
  };
  if (known() || wait(lock, environment_.now() + timeouts_.connect, known)) return *route;
  if (!detail::was_interrupted()) routes_.give_up(a, b);
  return via_driver;
}

void Dispatcher::relay(Lock& lock, Id transfer, const Contact& from, const Contact& to,
                       std::size_t bytes) {
  if (auto cause = loss(lock, from))
    return send(to.peer, failed_transfer(transfer, std::move(*cause)));
  relays_[transfer] = {from.peer, to.peer, from.name};
  allow(from.peer, transfer, bytes);
}

void Dispatcher::expect(Lock& /*lock*/, const Contact& from, Id number, std::size_t bytes) {
  expected_[number].from = from.peer;
  allow(from.peer, number, bytes);
}

void Dispatcher::abandon(Lock& /*lock*/, Id number) {
  expected_.erase(number);
}

Message Dispatcher::await(Lock& lock, const Contact& from, Id number, Time deadline) {
  const std::optional<Message>& slot = expected_[number].answer;
  wait(lock, deadline, [&] { return slot || loss(lock, from); });
  std::optional<Message> answer = std::move(expected_.extract(number).mapped().answer);
  if (answer) return std::move(*answer);
  check(lock, from);
  if (detail::was_interrupted()) throw Error("the wait for " + from.name + " was interrupted");
  throw Error(fmt::format("{} did not answer within {} s", from.name, seconds(timeouts_.request)));
}

bool Dispatcher::wait(Lock& lock, Time deadline, const std::function<bool()>& done) {
  flush(lock);
  Time next_poll =
      detail::is_interruptible() ? environment_.now() + detail::interrupt_interval : never;
  while (!done()) {
    const Time now = environment_.now();
    if (now >= deadline || detail::was_interrupted()) return false;
    if (now < next_poll) {
      environment_.wait(lock, changed_, std::min(deadline, next_poll));
      continue;
    }
    lock.unlock();
    detail::poll_interrupt();
    lock.lock();
    next_poll = now + detail::interrupt_interval;
  }
  return true;
}

void Dispatcher::allow(Peer from, Id transfer, std::size_t bytes) {
  if (bytes == 0) return;
  if (const auto receive_limits = router_->receive_limits(from))
    receive_limits->expect(transfer, bytes);
}

Dispatcher::StreamQueue* Dispatcher::queue_of(const Place& place) {
  if (stopped_) return nullptr;
  NodeQueues& member = members_[contact_of(place).peer];
  return member.lost ? nullptr : &member.queues[place.device()];
}

void Dispatcher::added(const StreamKey& stream, StreamQueue& queue, std::size_t weight) {
  const auto& [peer, device] = stream;
  queue.unmarked += weight;
  queue.weight += weight;
  if (queue.weight >= batch_weight) return flush(peer, device, queue);
  unflushed_.insert(peer);
  if (flush_at_ != never) return;
  flush_at_ = environment_.now() + linger;
  router_->post(front_actor, pack(front_actor, Nudge{}));
}

void Dispatcher::flush(Peer peer, Device device, StreamQueue& queue) {
  if (queue.steps.empty()) return;
  queue.weight = 0;
  try {
    share_constants(queue.steps);
    // Take the vector back after sending, so that the next batch reuses its capacity.
    Message batch = Steps{device, std::exchange(queue.steps, {})};
    send(peer, batch);
    queue.steps = std::move(std::get<Steps>(batch).list);
    queue.steps.clear();
  } catch (const std::exception& error) {
    // Steps are missing from the stream, so it must not continue.
    router_->detach(peer, error.what());
  }
}

void Dispatcher::receive(Envelope& envelope) {
  if (const auto* transfer = envelope.as<Transfer>()) {
    const auto relay = relays_.find(transfer->transfer);
    if (relay == relays_.end() || relay->second.from != envelope.from) {
      return answer(transfer->transfer, envelope);
    }
    if (const detail::Array& array = transfer->slot.array; array.memory) {
      relayed_bytes().add(static_cast<double>(array.spec.bytes()));
    }
    send(relays_.extract(relay).mapped().to, envelope.message);
  } else if (const auto* catalogue = envelope.as<Catalogue>()) {
    answer(catalogue->request, envelope);
  } else if (const auto* acknowledged = envelope.as<Acknowledged>()) {
    answer(acknowledged->request, envelope);
  } else if (const auto* introduced = envelope.as<Introduced>()) {
    routes_.introduced(envelope.from, introduced->ticket);
  } else if (const auto* parted = envelope.as<Parted>()) {
    routes_.parted(envelope.from, *parted);
  } else if (const auto* lost = envelope.as<PeerLost>()) {
    lose(lost->peer, lost->reason);
  } else if (const auto* refusal = envelope.as<Refusal>()) {
    // Steps were lost, or an answer was. Throwing drops the node.
    throw Error("it refused a message: " + refusal->reason);
  } else if (const auto* unreadable = envelope.as<Unreadable>()) {
    throw Error("it sent a message that cannot be read: " + unreadable->reason);
  }
}

void Dispatcher::answer(Id number, Envelope& envelope) {
  const auto entry = expected_.find(number);
  if (entry == expected_.end() || entry->second.from != envelope.from) return;
  entry->second.answer = std::move(envelope.message);
}

void Dispatcher::lose(Peer peer, const std::string& reason) {
  NodeQueues& member = members_[peer];
  member.lost = reason;
  for (auto& [device, queue] : member.queues) {
    queue.steps = {};
    expected_.erase(queue.marker);
  }
  routes_.lost(peer, reason);
  std::erase_if(relays_, [&](const auto& entry) {
    const auto& [transfer, relay] = entry;
    if (relay.from == peer)
      send(relay.to, failed_transfer(transfer, describe_loss(relay.sender, reason)));
    return relay.from == peer;
  });
}

}  // namespace weft::actors
