#pragma once

// Converts packets to frames of bytes and back, as docs/protocol.md specifies. No sockets here.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "actors/core/time.hpp"
#include "actors/messages/packet.hpp"

namespace weft::actors {

class ReceiveLimits;

enum class FrameKind : std::uint8_t {
  hello = 1,
  parcel = 2,
  chunk = 3,
  heartbeat = 4,
  goodbye = 5,
  probe = 6,
  certificate = 7
};

/// What a client's link is for. Other links have none.
enum class Service : std::uint8_t { none = 0, requests = 1, certificates = 2 };

/// Four bytes of length, big-endian, and the kind. The length counts the kind and the payload.
inline constexpr std::size_t frame_header_bytes = 5;
inline constexpr std::size_t max_chunk_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_parcel_bytes = max_message_bytes + (std::size_t{16} << 20);
/// The largest payload of a hello or a goodbye.
inline constexpr std::size_t max_greeting_bytes = 4096;
/// The largest payload of a certificate frame.
inline constexpr std::size_t max_chain_bytes = std::size_t{16} << 10;

/// The range of protocol versions that one end supports.
struct Versions {
  std::uint16_t oldest = 2;
  std::uint16_t newest = 2;
};

/// The addresses that a node announces in its hello, each as HOST:PORT. Either may be empty.
struct NodeAddresses {
  std::string listen;  ///< Where other nodes may dial it.
  std::string metrics;
};

struct Hello {
  Identity identity;
  /// The sender's heartbeat timeout.
  Duration patience{};
  Versions versions;
  NodeAddresses addresses;  ///< As the peer wrote them, and not yet checked.
  Service service = Service::none;
};

struct Goodbye {
  std::string reason;
};

/// Each appends one frame.
void write_frame(std::vector<char>& out, FrameKind kind, std::span<const char> payload = {});
void write_hello(std::vector<char>& out, const Hello& hello);
void write_goodbye(std::vector<char>& out, const std::string& reason);

/// Packets that wait to be sent. Tensors are copied only as the socket takes them.
class PacketWriter {
 public:
  /// The most bytes, apart from tensors, that may be queued. Beyond that, the peer is taken not to
  /// be reading.
  static constexpr std::size_t max_backlog_bytes = std::size_t{256} << 20;
  static constexpr std::uint64_t usual_tensor_backlog = std::uint64_t{2} << 30;

  /// `max_tensor_backlog` is the same limit for tensors. The tensors of one packet count for at
  /// most a quarter of it, so that a few packets of any size may wait.
  explicit PacketWriter(std::uint64_t max_tensor_backlog = usual_tensor_backlog)
      : max_tensor_backlog_(max_tensor_backlog) {}

  /// Throws if too much waits already.
  void push(Packet packet);
  /// Appends whole frames, until it has added at least `bytes` or has no more.
  void write(std::vector<char>& out, std::size_t bytes);
  bool empty() const { return queue_.empty(); }
  /// The queued bytes, as counted against the limits.
  std::uint64_t backlog() const { return backlog_ + tensor_backlog_; }

 private:
  void write_parcel(std::vector<char>& out);
  void write_chunk(std::vector<char>& out);
  std::uint64_t tensor_weight(const Packet& packet) const;

  std::uint64_t max_tensor_backlog_;
  std::deque<Packet> queue_;
  std::size_t backlog_ = 0;
  std::uint64_t tensor_backlog_ = 0;
  // Progress through the first packet's tensors, once its parcel frame is written:
  std::uint64_t unsent_ = 0;
  std::size_t array_ = 0;
  std::size_t offset_ = 0;
};

/// Parses a link's bytes, which may arrive split at any point. Chunks are copied straight into
/// their tensors.
class FrameReader {
 public:
  using Item = std::variant<Hello, Packet, Goodbye>;

  /// Refuses a hello whose versions have none in common with these, and a packet with over `room`
  /// bytes of tensors.
  explicit FrameReader(Versions versions = {}, std::uint64_t room = max_tensor_bytes)
      : versions_(versions), room_(room) {}

  /// Makes the reader also enforce `receive_limits`. The tensors of a refused packet are discarded
  /// as they arrive, and read() returns the packet's replacement at once.
  void set_receive_limits(std::shared_ptr<ReceiveLimits> receive_limits) {
    receive_limits_ = std::move(receive_limits);
  }
  /// Whether a probe has come since the last call.
  bool take_probe() { return std::exchange(probed_, false); }
  /// The payload of the last certificate frame, if one has come since the last call.
  std::optional<std::string> take_certificate() { return std::exchange(certificate_, {}); }
  /// From now on, refuses a parcel frame of over `bytes`, and a parcel with tensors.
  void limit_parcels(std::size_t bytes) { parcel_limit_ = bytes; }

  /// Consumes bytes from the front of `bytes`, up to the end of the next item. Throws an Error for
  /// anything out of order or over a limit, before allocating for it. The reader is then unusable.
  std::optional<Item> read(std::span<const char>& bytes);

  /// Whether an item has been partly read.
  bool midway() const { return header_size_ > 0 || missing_ > 0; }
  /// How many more bytes the current frame or packet is known to need.
  std::uint64_t expected() const { return std::max<std::uint64_t>(left_, missing_); }

 private:
  void open_frame();
  std::optional<Item> close_frame();
  Hello read_hello() const;
  /// Returns the replacement for a packet that is refused.
  std::optional<Packet> read_parcel();
  void fill_tensors(std::span<const char> bytes);

  Versions versions_;
  std::uint64_t room_;
  std::shared_ptr<ReceiveLimits> receive_limits_;
  std::optional<std::size_t> parcel_limit_;
  std::optional<std::string> certificate_;
  bool probed_ = false;
  bool greeted_ = false;
  bool from_observer_ = false;
  // The frame:
  std::array<std::uint8_t, frame_header_bytes> header_{};
  std::size_t header_size_ = 0;
  FrameKind kind_ = FrameKind::hello;
  std::size_t left_ = 0;
  std::vector<std::uint8_t> payload_;
  std::shared_ptr<const void> payload_reservation_;
  // The packet whose tensors are arriving:
  Packet packet_;
  bool discards_ = false;
  std::uint64_t missing_ = 0;
  std::size_t array_ = 0;
  std::size_t offset_ = 0;
};

}  // namespace weft::actors
