#pragma once

// Packets to bytes and back, as docs/protocol.md lays them out. No sockets here.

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
  probe = 6
};

/// Four bytes of length, big-endian, and the kind. The length counts the kind and the payload.
inline constexpr std::size_t frame_header_bytes = 5;
inline constexpr std::size_t max_chunk_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_parcel_bytes = max_message_bytes + (std::size_t{16} << 20);
/// For a hello and for a goodbye.
inline constexpr std::size_t max_greeting_bytes = 4096;

struct Versions {
  std::uint16_t oldest = 2;
  std::uint16_t newest = 2;
};

struct Hello {
  Identity identity;
  /// How long a silence the sender bears.
  Duration patience{};
  Versions versions;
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
  /// A peer that lets more than this wait, apart from tensors, does not read.
  static constexpr std::size_t max_backlog_bytes = std::size_t{256} << 20;
  static constexpr std::uint64_t usual_tensor_backlog = std::uint64_t{2} << 30;

  /// The same for tensors. Those of one packet count for at most a quarter of it, so that a few
  /// of any size may wait.
  explicit PacketWriter(std::uint64_t max_tensor_backlog = usual_tensor_backlog)
      : max_tensor_backlog_(max_tensor_backlog) {}

  /// Throws if too much waits already.
  void push(Packet packet);
  /// Appends whole frames, until it has added at least `bytes` or has no more.
  void write(std::vector<char>& out, std::size_t bytes);
  bool empty() const { return queue_.empty(); }
  /// As counted against the limits.
  std::uint64_t backlog() const { return backlog_ + tensor_backlog_; }

 private:
  void write_parcel(std::vector<char>& out);
  void write_chunk(std::vector<char>& out);
  std::uint64_t tensor_weight(const Packet& packet) const;

  std::uint64_t max_tensor_backlog_;
  std::deque<Packet> queue_;
  std::size_t backlog_ = 0;
  std::uint64_t tensor_backlog_ = 0;
  // Of the first packet, once its parcel is out:
  std::uint64_t unsent_ = 0;
  std::size_t array_ = 0;
  std::size_t offset_ = 0;
};

/// Takes a link's bytes as they come, cut anywhere. Chunks go straight into their tensors.
class FrameReader {
 public:
  using Item = std::variant<Hello, Packet, Goodbye>;

  /// Refuses a hello whose versions have none in common with these, and a packet with over `room`
  /// bytes of tensors.
  explicit FrameReader(Versions versions = {}, std::uint64_t room = max_tensor_bytes)
      : versions_(versions), room_(room) {}

  /// From now on it also holds to what the intake allows. The tensors of a packet that is refused
  /// are discarded as they come, and read() gives the packet's replacement at once.
  void set_intake(std::shared_ptr<ReceiveLimits> receive_limits) {
    receive_limits_ = std::move(receive_limits);
  }
  /// Whether a probe has come since the last call.
  bool take_probe() { return std::exchange(probed_, false); }

  /// Takes from the front of `bytes`, up to the end of the next item. Throws an Error for anything
  /// out of order or over a limit, before allocating for it, and is then of no more use.
  std::optional<Item> read(std::span<const char>& bytes);

  /// Whether it has taken a part of an item, and lacks the rest.
  bool midway() const { return header_size_ > 0 || missing_ > 0; }
  /// How many bytes are sure to come.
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
