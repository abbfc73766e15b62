#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "actors/core/time.hpp"
#include "actors/net/address.hpp"

namespace weft::actors {

/// The deadline and the stop token of a blocking call.
struct WaitLimit {
  Time until = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::stop_token stop;
};

/// Owns a TCP or Unix socket, which is non-blocking, never raises SIGPIPE and is closed on exec. A
/// function that takes a WaitLimit waits, so an actor must not call it.
class Socket {
 public:
  /// Each throws an Error that names the address and the cause. A host's name is looked up.
  static Socket listen(const std::string& address);
  static Socket dial(const std::string& address, const WaitLimit& patience = {});
  /// Dials through `proxy` if one is given, and the proxy then looks up the host.
  static Socket dial(const Address& address, const std::optional<Proxy>& proxy,
                     const WaitLimit& patience);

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

  /// The next connection that waits at this listening socket, if there is one. Does not wait.
  std::optional<Socket> accept() const;

  std::string local_address() const;
  std::string remote_address() const;
  /// Throws if this is a connection at a "same-user" address, and the other end is another user's.
  void check_user() const;

  /// Waits until the socket is readable. Returns false if the deadline comes first.
  bool is_readable_by(Time deadline) const;
  /// write() and read() throw an Error with only the cause, not the address.
  void write(std::span<const char> bytes, const WaitLimit& patience) const;
  /// Reads into `buffer`, and returns the part that was filled. Throws if the connection has
  /// closed.
  std::span<const char> read(std::span<char> buffer, const WaitLimit& patience) const;

 private:
  int descriptor_;
};

/// Raises the process's soft limit on open files, which is usually 1024, and returns it.
std::uint64_t raise_open_file_limit();

}  // namespace weft::actors
