#include "actors/core/actor.hpp"

#include <fmt/core.h>

#include <exception>
#include <utility>

#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

Message read(const Packet& packet, Peer from) {
  try {
    return unpack(packet, from);
  } catch (const std::exception& error) {
    return Unreadable{error.what()};
  }
}

}  // namespace

Actor::Actor(std::shared_ptr<Router> router, ActorId id, std::unique_ptr<Protocol> protocol,
             const Executor& executor)
    : router_(std::move(router)), id_(id), protocol_(std::move(protocol)), executor_(executor) {}

template <class Call>
void Actor::supervise(Peer from, const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    detail::log(LogLevel::error, fmt::format("{}: {}", router_->identity().name, error.what()));
    if (from != itself) router_->detach(from, error.what());
  }
}

void Actor::deliver(Peer from, Packet packet) {
  Envelope envelope{from, packet.conversation, read(packet, from), std::move(packet.attachments)};
  // The protocol may work for long, and should be able to free the tensors or reuse their memory.
  packet.arrays.clear();
  supervise(from, [&] { protocol_->receive(std::move(envelope), *this); });
}

void Actor::tick() {
  if (now() >= next_deadline()) supervise(itself, [&] { protocol_->tick(*this); });
}

void Actor::stop(const std::string& reason) {
  supervise(itself, [&] { protocol_->stop(reason, *this); });
}

Time Actor::now() const {
  return executor_.now();
}

void Actor::send(Peer to, Conversation conversation, const Message& message) {
  router_->send(id_, to, pack(conversation, message));
}

void Actor::post(ActorId to, Conversation conversation, const Message& message,
                 Attachments attachments) {
  Packet packet = pack(conversation, message);
  packet.attachments = std::move(attachments);
  router_->post(to, std::move(packet));
}

std::shared_ptr<ReceiveLimits> Actor::receive_limits(Peer from) {
  return router_->receive_limits(from);
}

void Actor::quit() {
  router_->remove(id_, "its work is done");
}

void Executor::spawn(const std::shared_ptr<Router>& router, ActorId id,
                     std::unique_ptr<Protocol> protocol, ThreadPool pool) {
  router->add(id, host(std::make_unique<Actor>(router, id, std::move(protocol), *this), pool));
}

}  // namespace weft::actors
