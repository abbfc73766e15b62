#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "actors/core/actor.hpp"

namespace weft::actors {

/// The services that nodes and drivers need besides messages: a clock, new actors, new links and
/// waiting. A cluster's Runtime implements it, as does the tests' simulator. Thread-safe.
class Environment {
 public:
  Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  virtual ~Environment() = default;

  virtual Time now() const = 0;

  /// As Executor::spawn.
  virtual void start(const std::shared_ptr<Router>& router, ActorId id,
                     std::unique_ptr<Protocol> protocol, ThreadPool pool) = 0;

  /// Starts to link a node to the one at `address` or, without one, to the node `name` of this
  /// process. Unless this throws, `done` is called once, with the reason if it failed.
  virtual void link(const std::shared_ptr<Router>& node, const std::string& name,
                    const std::string& address, std::function<void(std::string)> done) = 0;

  /// Lets the actors work, with `lock` released, until `changed` is notified or the deadline has
  /// come. It may return early. Only for the program's own threads.
  virtual void wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                    Time deadline) = 0;
};

}  // namespace weft::actors
