#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "actors/core/time.hpp"
#include "actors/net/address.hpp"

namespace weft::actors {

/// When a call that waits gives up.
struct Patience {
  Time until = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::stop_token stop;
};

/// Owns a TCP or Unix socket, which never blocks, never raises SIGPIPE and is closed on exec.
/// Whatever takes a Patience waits, and so is not for an actor.
class Socket {
 public:
  /// Each throws an Error that names the address and the cause. A host's name is looked up.
  static Socket listen(const std::string& address);
  static Socket dial(const std::string& address, const Patience& patience = {});
  /// Through a proxy, which then looks up the host.
  static Socket dial(const Address& address, const std::optional<Proxy>& proxy,
                     const Patience& patience);

  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  /// Negative if there is none.
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  std::string local_address() const;
  std::string remote_address() const;
  /// Throws if this is a connection at a "same-user" address, and the other end is another user's.
  void check_user() const;

  /// Waits until read() would not, and returns whether that was in time.
  bool is_readable_by(Time deadline) const;
  /// Each throws the bare cause.
  void write(std::span<const char> bytes, const Patience& patience) const;
  /// Fills some of `room`, and returns that part. Throws if the connection has closed.
  std::span<const char> read(std::span<char> room, const Patience& patience) const;

 private:
  int descriptor_;
};

}  // namespace weft::actors
