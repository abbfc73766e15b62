#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "actors/core/time.hpp"
#include "actors/messages/message.hpp"

namespace weft::actors {

/// A party's number for one of its actors. No peer can name one on a node. On a driver, it is also
/// the conversation that the actor owns.
using ActorId = std::uint64_t;

/// The actor that hears of every peer's arrival and loss. On a node it is the tensor store, and
/// gets all that peers send.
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

/// All that a protocol can do to the world. Nothing here waits. Messages leave at once, and those
/// to one receiver stay in order. Sending throws only for a message that is over a limit.
class Outbox {
 public:
  Outbox() = default;
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  virtual ~Outbox() = default;

  virtual Time now() const = 0;
  /// On a driver, the sender will get one PeerLost if the peer is lost, or was already.
  virtual void send(Peer to, Conversation conversation, const Message& message) = 0;
  /// To an actor of the same party.
  virtual void post(ActorId to, Conversation conversation, const Message& message,
                    Attachments attachments = {}) = 0;
  /// What the link to a peer may take from it. Null if the peer is lost, or in this process.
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
