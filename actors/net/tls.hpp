#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "actors/core/time.hpp"
#include "actors/net/credentials.hpp"

namespace weft::actors {

/// Mutual TLS 1.3 for one connection, on memory buffers. It touches no socket, and so can raise no
/// signal. Once a call has thrown, only flush() may be used.
class TlsSession {
 public:
  enum class Side : std::uint8_t { dialled, accepted };

  /// The end that dialled names `host` to the other (SNI), unless it is empty or an IP address.
  TlsSession(std::shared_ptr<const Credentials> credentials, Side side,
             const std::string& host = {});
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  /// Consumes bytes from the front of `bytes`, and returns their plaintext, which is valid until
  /// the next call. Returns an empty span only once it has consumed them all.
  std::span<const char> read(std::span<const char>& bytes);
  /// Whether the peer's certificate has been accepted, and write() may be called.
  bool established() const;
  /// The peer's identity, once established(). Throws if its certificate lacks a name or a role.
  Identity peer() const;
  /// Throws if the peer's certificate has been revoked or has expired since the handshake.
  void review(Time now);

  /// Appends the bytes of the handshake, or of an alert, that wait to be sent.
  void flush(std::vector<char>& out);
  /// Calls flush(), and then appends `plain`, encrypted.
  void write(std::span<const char> plain, std::vector<char>& out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::actors
