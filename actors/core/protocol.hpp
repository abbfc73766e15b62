#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "actors/core/time.hpp"
#include "actors/messages/message.hpp"

namespace weft::actors {

/// Identifies an actor within its node or driver. Peers cannot address a node's actors by id. On a
/// driver, an actor's id is also the conversation that it owns.
using ActorId = std::uint64_t;

/// The actor that is told whenever a peer joins or is lost. On a node it is the tensor store, and
/// receives everything that peers send.
inline constexpr ActorId front_actor = 1;

class ReceiveLimits;

/// A message that has been verified.
struct Envelope {
  Peer from = itself;
  Conversation conversation = 0;
  Message message;
  Attachments attachments;

  template <class T>
  T* as() {
    return std::get_if<T>(&message);
  }
};

/// A protocol's only access to the outside: sending messages and reading the time. Nothing here
/// waits. Messages leave at once, and those to one receiver stay in order. Sending throws only for
/// a message that is over a limit.
class Outbox {
 public:
  Outbox() = default;
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  virtual ~Outbox() = default;

  virtual Time now() const = 0;
  /// Sends to a peer. On a driver, the sending actor will get one PeerLost if the peer is lost, or
  /// was already.
  virtual void send(Peer to, Conversation conversation, const Message& message) = 0;
  /// Sends to another actor of the same node or driver.
  virtual void post(ActorId to, Conversation conversation, const Message& message,
                    Attachments attachments = {}) = 0;
  /// The limits on what a peer's link accepts. Null if the peer is lost, or is in this process.
  virtual std::shared_ptr<ReceiveLimits> receive_limits(Peer from) = 0;
  /// Ends the actor, after the messages that it has been sent so far.
  virtual void quit() = 0;
};

/// What an actor does, apart from how messages reach it. It has no threads, sockets or clock. One
/// call runs at a time.
class Protocol {
 public:
  Protocol() = default;
  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;
  virtual ~Protocol() = default;

  /// If this throws, the error is logged, a peer that sent the message is dropped, and the actor
  /// goes on.
  virtual void receive(Envelope envelope, Outbox& out) = 0;

  /// Called once next_deadline() has come.
  virtual void tick(Outbox& /*out*/) {}
  virtual Time next_deadline() const { return never; }

  /// The last call.
  virtual void stop(const std::string& /*reason*/, Outbox& /*out*/) {}
};

}  // namespace weft::actors
