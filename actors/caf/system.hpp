#pragma once

#include <memory>

#include "actors/core/actor.hpp"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming): the name is CAF's.
}

namespace weft::actors {

/// Runs actors on CAF. Each ThreadPool is a CAF actor system of its own, with its own threads.
class System final : public Executor {
 public:
  explicit System(int compute_threads);
  /// Waits for every actor and broker, so each Router and Network must have been closed.
  ~System() override;

  Time now() const override;
  /// The actor system that serves the sockets.
  caf::actor_system& messaging();

 private:
  std::unique_ptr<Mailbox> host(std::unique_ptr<Actor> actor, ThreadPool pool) override;

  struct ThreadPools;
  std::unique_ptr<ThreadPools> pools_;
};

/// Making an actor system or an actor ties the calling thread to that system's logger, and the
/// system's destructor waits for every such thread to end. This unties it.
void detach_thread_from_logger();

}  // namespace weft::actors
