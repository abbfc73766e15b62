#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "actors/caf/brokers.hpp"

namespace weft::actors {

/// Opens outgoing connections. It resolves hosts, connects and backs off on threads of its own, so
/// that no actor blocks. Each request has one thread while it lasts. Thread-safe, and nothing here
/// waits.
class Dialler {
 public:
  /// The most once() attempts at a time. They are limited because a driver can ask a node to dial.
  static constexpr std::size_t max_single_calls = 64;
  /// The back-off doubles with each failure. The actual pause is a random 50% to 100% of it.
  static constexpr Duration first_pause{100};
  static constexpr Duration longest_pause{5000};

  /// `timeout` is for each attempt to connect.
  Dialler(Network& network, Duration timeout) : network_(network), timeout_(timeout) {}

  /// Makes one attempt to connect. Unless this throws, `call.done` will be called.
  void once(LinkRequest call);
  /// Redials whenever there is no link, until this object is destroyed. It overwrites `call.done`
  /// and `call.ended`, and warns of each new cause of failure. If `is_linked` is given, dialling
  /// begins once it returns false.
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
