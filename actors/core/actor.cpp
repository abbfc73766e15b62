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

Actor::Actor(std::shared_ptr<Party> party, ActorId id, std::unique_ptr<Protocol> protocol,
             const Executor& executor)
    : party_(std::move(party)), id_(id), protocol_(std::move(protocol)), executor_(executor) {}

template <class Call>
void Actor::supervise(Peer from, const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    detail::log(LogLevel::error, fmt::format("{}: {}", party_->identity().name, error.what()));
    if (from != itself) party_->detach(from, error.what());
  }
}

void Actor::deliver(Peer from, Packet packet) {
  Envelope envelope{from, packet.conversation, read(packet, from), std::move(packet.loans)};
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
  party_->send(id_, to, pack(conversation, message));
}

void Actor::post(ActorId to, Conversation conversation, const Message& message, Loans loans) {
  Packet packet = pack(conversation, message);
  packet.loans = std::move(loans);
  party_->post(to, std::move(packet));
}

std::shared_ptr<Intake> Actor::intake(Peer from) {
  return party_->intake(from);
}

void Actor::quit() {
  party_->remove(id_, "its work is done");
}

void Executor::spawn(const std::shared_ptr<Party>& party, ActorId id,
                     std::unique_ptr<Protocol> protocol, Lane lane) {
  party->add(id, host(std::make_unique<Actor>(party, id, std::move(protocol), *this), lane));
}

}  // namespace weft::actors
