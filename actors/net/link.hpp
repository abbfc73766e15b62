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
  std::uint64_t room = max_tensor_bytes;  ///< The most bytes of tensors in one incoming message.
};

/// One end of a connection, without its socket: encryption, the handshake, heartbeats and flow
/// control. Once a call has thrown, only write_final_bytes() may be used.
class Link {
 public:
  /// Packets are written only while the socket has fewer unsent bytes than this, and at most one
  /// frame goes past it. That bounds how much a heartbeat or a goodbye can wait behind.
  static constexpr std::size_t window_bytes = std::size_t{256} << 10;

  /// With `tls`, a hello is accepted only if its name and role match the peer's certificate. A
  /// peer without a certificate may only ask for Service::certificates.
  Link(Identity identity, LinkLimits limits, Time now, std::unique_ptr<TlsSession> tls = {});

  /// Sets the addresses for this end's hello. Call it before the first write().
  void announce(NodeAddresses addresses) { addresses_ = std::move(addresses); }
  /// Likewise, sets the service that this end asks for.
  void ask_for(Service service) { service_ = service; }
  /// Null for a link in the clear.
  const TlsSession* tls() const { return tls_.get(); }

  /// As FrameReader::read, but call it until it gives nothing. Any byte is a sign of life.
  std::optional<FrameReader::Item> read(std::span<const char>& bytes, Time now);
  const FrameReader& reader() const { return reader_; }
  void set_receive_limits(std::shared_ptr<ReceiveLimits> receive_limits) {
    reader_.set_receive_limits(std::move(receive_limits));
  }
  void limit_parcels(std::size_t bytes) { reader_.limit_parcels(bytes); }
  /// The peer's identity, if it has shown a renewed certificate since the last call.
  std::optional<Identity> take_renewed_peer() { return std::exchange(renewed_peer_, {}); }
  /// Has the next write() ask the peer for a sign of life.
  void probe() { wants_probe_ = true; }

  void send(Packet packet) { writer_.push(std::move(packet)); }
  std::uint64_t backlog() const { return writer_.backlog(); }
  /// Appends what may be written now, given that the socket still holds `unsent` bytes.
  void write(std::vector<char>& out, std::size_t unsent, Time now);
  /// Appends the final bytes: a goodbye with the reason or, if TLS has failed, any pending alert.
  void write_final_bytes(std::vector<char>& out, const std::string& reason);

  /// Throws if the handshake is overdue, the peer has been silent or has not read for too long, or
  /// its certificate has expired or been revoked.
  void check(Time now) const;
  /// When to call check() and write() next.
  Time next_deadline() const;

 private:
  /// Throws unless both ends use TLS, or neither.
  void check_opening(std::span<const char> bytes);
  std::optional<FrameReader::Item> decrypt(std::span<const char>& bytes);
  void authenticate(Hello& hello) const;
  void write_frames(std::vector<char>& out, std::size_t unsent, Time now);
  Time give_up_at() const;

  Identity identity_;
  NodeAddresses addresses_;
  Service service_ = Service::none;
  LinkLimits limits_;
  std::unique_ptr<TlsSession> tls_;
  std::span<const char> decrypted_;  ///< What the reader has yet to take.
  FrameReader reader_;
  PacketWriter writer_;
  std::optional<Identity> renewed_peer_;
  bool has_begun_ = false;      ///< Whether a byte has come.
  bool peer_is_plain_ = false;  ///< Whether the peer sent plaintext although this end uses TLS.
  bool sent_hello_ = false;
  bool wants_probe_ = false;
  std::optional<Duration> heartbeat_interval_;  ///< Known from the peer's hello.
  std::size_t unsent_ = 0;  ///< The socket's unsent bytes after the last write().
  Time opened_;
  Time last_received_;
  Time last_sent_;
  Time drained_;  ///< When the socket last took bytes, or had none to take.
};

}  // namespace weft::actors
