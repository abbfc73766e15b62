#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "actors/core/protocol.hpp"
#include "actors/core/router.hpp"

namespace weft::actors {

class Executor;

/// Runs a Protocol: decodes the packets that arrive, and encodes and routes what the protocol
/// sends. Its executor makes one call at a time, and none after stop().
class Actor final : private Outbox {
 public:
  Actor(std::shared_ptr<Router> router, ActorId id, std::unique_ptr<Protocol> protocol,
        const Executor& executor);

  void deliver(Peer from, Packet packet);
  /// Does nothing before the deadline.
  void tick();
  Time next_deadline() const { return protocol_->next_deadline(); }
  void stop(const std::string& reason);

 private:
  Time now() const override;
  void send(Peer to, Conversation conversation, const Message& message) override;
  void post(ActorId to, Conversation conversation, const Message& message,
            Attachments attachments) override;
  std::shared_ptr<ReceiveLimits> receive_limits(Peer from) override;
  void quit() override;

  template <class Call>
  void supervise(Peer from, const Call& call);

  std::shared_ptr<Router> router_;
  ActorId id_;
  std::unique_ptr<Protocol> protocol_;
  const Executor& executor_;
};

/// Which threads an actor runs on.
enum class ThreadPool : std::uint8_t {
  messaging,  ///< For actors that answer quickly.
  compute,    ///< A bounded pool of its own, so that long work delays no other kind of actor.
};

/// Gives actors a mailbox and a clock. CAF implements it, as does the tests' simulator. It outlives
/// its actors.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual Time now() const = 0;

  /// Runs `protocol` as the router's actor `id`, until the router removes it or closes.
  void spawn(const std::shared_ptr<Router>& router, ActorId id, std::unique_ptr<Protocol> protocol,
             ThreadPool pool = ThreadPool::messaging);

 protected:
  virtual std::unique_ptr<Mailbox> host(std::unique_ptr<Actor> actor, ThreadPool pool) = 0;
};

}  // namespace weft::actors
