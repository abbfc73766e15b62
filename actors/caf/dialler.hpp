#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "actors/caf/brokers.hpp"

namespace weft::actors {

/// Looks up, connects and waits between attempts on threads of its own, so that no actor does. Each
/// call has one thread while it lasts. Thread-safe, and nothing here waits.
class Dialler {
 public:
  /// A driver can ask a node for these, so there is a limit.
  static constexpr std::size_t max_single_calls = 64;
  /// The pause doubles with each failure, and a random half to all of it is taken.
  static constexpr Duration first_pause{100};
  static constexpr Duration longest_pause{5000};

  /// `timeout` is for each attempt to connect.
  Dialler(Network& network, Duration timeout) : network_(network), timeout_(timeout) {}

  /// One attempt. Unless this throws, `call.done` will be called.
  void once(LinkRequest call);
  /// Dials whenever there is no link, until this object goes. It sets the call's two functions,
  /// and warns of each new cause of failure. It begins once `is_linked` is empty or false.
  void keep(LinkRequest call, std::function<bool()> is_linked = {});

 private:
  struct Task {
    bool single = false;
    std::atomic<bool> finished = false;
    std::jthread thread;
  };

  void start(bool single, std::function<void(const std::stop_token&)> work);
  void attempt(const LinkRequest& call, const std::stop_token& stop);
  void persist(LinkRequest call, const std::stop_token& stop);

  Network& network_;
  Duration timeout_;
  std::mutex mutex_;
  std::list<Task> tasks_;
};

}  // namespace weft::actors
