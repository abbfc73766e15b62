#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>
#include <weft/raw_data.hpp>
#include <weft/row_source.hpp>

#include "runtime/ir/program.hpp"

namespace weft::actors {

/// A party's number for one of its connections. Never reused.
using Peer = std::uint64_t;
/// The party itself: where messages between its own actors come from.
inline constexpr Peer itself = 0;

/// Ties requests and their replies together. The party that asks chooses it.
using Conversation = std::uint64_t;

/// An observer only asks for a status. Its link answers it, and no party has it as a peer.
enum class Role : std::uint8_t { driver = 0, node = 1, observer = 2 };

/// Who a party is.
struct Identity {
  std::string name;
  Role role = Role::node;
  /// Of a peer: whether a certificate vouches for both, or it is in this process. If not, they are
  /// only what it says.
  bool authenticated = false;
  bool in_process = false;  ///< Of a peer. A node belongs to such a driver, which has spawned it.
  /// When its certificate ends. Only the link knows: a PeerJoined does not carry it.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
};

/// Throws unless `name` is 1 to 64 letters, digits, '-', '_' or '.', and a node's is not "home".
void check_name(std::string_view name, Role role);

/// What one actor lends another of the same party. Attachments never reach a peer.
struct Attachments {
  std::optional<RowSource> dataset;
  std::stop_token stop;
  std::optional<RawData> raw;  ///< In place of `dataset`.
  std::int64_t min_rows = 1;   ///< Of either, as its owner has set it.
  /// The fewest rows, or groups, that a category or a statistic may be made of. Where the owner has
  /// set no `min_rows`, it is 5 for a driver in another process.
  std::int64_t min_statistic_rows = 1;
  /// What the message costs its driver's quota, until the receiver is done with it.
  std::shared_ptr<const void> charge;
  std::uint64_t edition = 0;  ///< Changes whenever the owner replaces the rows.

  /// For a Compute. The op table has accepted it, so the receiver takes it as it is.
  std::shared_ptr<detail::Program> program;
  bool is_brief = false;  ///< Whether that takes about a millisecond at most.
};

/// A message in transit.
struct Packet {
  Conversation conversation = 0;
  std::vector<std::uint8_t> bytes;    ///< A FlatBuffer, which its receiver has yet to verify.
  std::vector<detail::Array> arrays;  ///< Shared in a process, and sent in chunks on a link.
  Attachments attachments;
  bool verified = false;  ///< By its link, or by is_brief().
  /// Why the link has discarded the message. The packet then has no bytes, and unpack() throws
  /// this.
  std::string refusal;
};

/// The limits of one packet. They hold in a process too, so that what works there works on a link.
inline constexpr std::size_t max_message_bytes = std::size_t{64} << 20;
inline constexpr std::size_t max_tensors = 65536;
inline constexpr std::uint64_t max_tensor_bytes = std::uint64_t{8} << 30;

std::uint64_t bytes_of(std::span<const detail::Array> arrays);

/// Each throws, with both sizes, if its limit is exceeded.
void check_message_bytes(std::size_t bytes);
void check_tensor_count(std::size_t count);
void check_tensor_bytes(std::uint64_t bytes);

}  // namespace weft::actors
