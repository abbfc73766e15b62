#pragma once

#include <chrono>
#include <string>
#include <thread>

namespace bench {

/// A port on loopback that passes each connection on to another, late in both directions.
class Relay {
 public:
  /// `target` is 127.0.0.1:PORT.
  Relay(const std::string& target, std::chrono::milliseconds delay);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  const std::string& address() const { return address_; }

 private:
  int listener_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace bench
