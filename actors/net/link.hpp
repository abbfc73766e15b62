#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "actors/net/frames.hpp"
#include "actors/net/tls.hpp"

namespace weft::actors {

struct LinkLimits {
  Duration handshake{};  ///< For TLS and the hellos together.
  Duration silence{};
  std::uint64_t backlog = PacketWriter::usual_tensor_backlog;
  std::uint64_t room = max_tensor_bytes;  ///< For the tensors of a message that arrives.
};

/// One end of a connection, without its socket: encryption, the handshake, heartbeats and flow
/// control. Once a call has thrown, only write_farewell() is of use.
class Link {
 public:
  /// More is handed to the socket only while it holds less than this, and then at most one frame
  /// goes past it. So that is all that a heartbeat or a goodbye can wait behind.
  static constexpr std::size_t window_bytes = std::size_t{256} << 10;

  /// With `tls`, a hello is taken only if the peer's certificate bears it out.
  Link(Identity identity, LinkLimits limits, Time now, std::unique_ptr<TlsSession> tls = {});

  /// As FrameReader::read, but call it until it gives nothing. Any byte is a sign of life.
  std::optional<FrameReader::Item> read(std::span<const char>& bytes, Time now);
  const FrameReader& reader() const { return reader_; }
  void set_intake(std::shared_ptr<ReceiveLimits> receive_limits) {
    reader_.set_intake(std::move(receive_limits));
  }
  /// Has the next write() ask the peer for a sign of life.
  void probe() { wants_probe_ = true; }

  void send(Packet packet) { writer_.push(std::move(packet)); }
  std::uint64_t backlog() const { return writer_.backlog(); }
  /// Appends what may be written now, given that the socket still holds `unsent` bytes.
  void write(std::vector<char>& out, std::size_t unsent, Time now);
  /// Appends the last bytes, which tell the peer why if it can be told.
  void write_farewell(std::vector<char>& out, const std::string& reason);

  /// Throws if the handshake is overdue, the peer has been silent or has not read for too long, or
  /// its certificate no longer holds.
  void check(Time now) const;
  /// When to call check() and write() next.
  Time next_deadline() const;

 private:
  /// Throws unless both ends use TLS, or neither.
  void check_opening(std::span<const char> bytes);
  std::optional<FrameReader::Item> decrypt(std::span<const char>& bytes);
  void write_frames(std::vector<char>& out, std::size_t unsent, Time now);
  Time give_up_at() const;

  Identity identity_;
  LinkLimits limits_;
  std::unique_ptr<TlsSession> tls_;
  std::span<const char> decrypted_;  ///< What the reader has yet to take.
  FrameReader reader_;
  PacketWriter writer_;
  bool has_begun_ = false;      ///< Whether a byte has come.
  bool peer_is_plain_ = false;  ///< Although this end uses TLS.
  bool greeted_ = false;
  bool wants_probe_ = false;
  std::optional<Duration> pulse_;  ///< Between heartbeats. Known from the peer's hello.
  std::size_t unsent_ = 0;         ///< After the last write().
  Time opened_;
  Time heard_;
  Time spoke_;
  Time drained_;  ///< When the socket last took bytes, or had none to take.
};

}  // namespace weft::actors
