#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "actors/core/protocol.hpp"
#include "actors/core/router.hpp"

namespace weft::actors {

class Executor;

/// A protocol in its place: it decodes what arrives, and encodes and routes what the protocol
/// sends. Its executor makes one call at a time, and none after stop().
class Actor final : private Outbox {
 public:
  Actor(std::shared_ptr<Party> party, ActorId id, std::unique_ptr<Protocol> protocol,
        const Executor& executor);

  void deliver(Peer from, Packet packet);
  /// Does nothing before the deadline.
  void tick();
  Time next_deadline() const { return protocol_->next_deadline(); }
  void stop(const std::string& reason);

 private:
  Time now() const override;
  void send(Peer to, Conversation conversation, const Message& message) override;
  void post(ActorId to, Conversation conversation, const Message& message, Loans loans) override;
  std::shared_ptr<Intake> intake(Peer from) override;
  void quit() override;

  template <class Call>
  void supervise(Peer from, const Call& call);

  std::shared_ptr<Party> party_;
  ActorId id_;
  std::unique_ptr<Protocol> protocol_;
  const Executor& executor_;
};

/// Which threads an actor runs on.
enum class Lane : std::uint8_t {
  messaging,  ///< For actors that answer quickly.
  compute,    ///< A bounded pool of its own, so that long work delays no other kind of actor.
};

/// What gives actors a mailbox and a clock: CAF, or a simulator. It outlives them.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual Time now() const = 0;

  /// Runs `protocol` as the party's actor `id`, until the party removes it or closes.
  void spawn(const std::shared_ptr<Party>& party, ActorId id, std::unique_ptr<Protocol> protocol,
             Lane lane = Lane::messaging);

 protected:
  virtual std::unique_ptr<Mailbox> host(std::unique_ptr<Actor> actor, Lane lane) = 0;
};

}  // namespace weft::actors
