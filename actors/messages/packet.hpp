#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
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

/// The id that a node or driver gives to one of its connections. Never reused.
using Peer = std::uint64_t;
/// The local node or driver: the sender of messages between its own actors.
inline constexpr Peer itself = 0;

/// Ties requests and their replies together. The side that asks chooses it.
using Conversation = std::uint64_t;

/// Only a driver or a node becomes a router's peer. An observer asks for a status, a submitter also
/// makes requests, and a signer holds the authority's key and signs the requests for certificates.
enum class Role : std::uint8_t { driver = 0, node = 1, observer = 2, submitter = 3, signer = 4 };

/// The name and role of one end of a link.
struct Identity {
  std::string name;
  Role role = Role::node;
  /// Of a peer: whether a certificate proves its name and role, or it is in this process. If not,
  /// both are only the peer's own claim.
  bool authenticated = false;
  /// Whether a peer is in this process. Such a driver has spawned the node, and owns it.
  bool in_process = false;
  /// When the certificate expires, and from when it is overdue. Only the link knows these: a
  /// PeerJoined does not carry them.
  std::optional<std::chrono::sys_seconds> certificate_expiry;
  std::optional<std::chrono::sys_seconds> certificate_overdue;
};

/// Throws unless `name` is 1 to 64 letters, digits, '-', '_' or '.', and a node's is not "home".
void check_name(std::string_view name, Role role);

/// Objects that go with a message between actors of the same node or driver, without being encoded.
/// Attachments never reach a peer.
struct Attachments {
  std::optional<RowSource> dataset;
  std::stop_token stop;
  std::optional<RawData> raw;  ///< In place of `dataset`.
  std::int64_t min_rows = 1;   ///< The owner's `min_rows` for `dataset` or `raw`.
  /// The fewest rows, or groups, that a category or a statistic may be made of. Where the owner has
  /// set no `min_rows`, it is 5 for a driver in another process.
  std::int64_t min_statistic_rows = 1;
  /// Counts the message against its driver's quota, until the receiver releases this pointer.
  std::shared_ptr<const void> charge;
  std::uint64_t data_version = 0;  ///< Changes whenever the owner replaces the rows.
  /// Whose frozen weights a job may use: its driver's name, and whether a certificate proves it.
  /// Empty for a driver in this process.
  std::string weights_owner;
  /// For a job on a GPU: charges so many bytes of the GPU's memory to the driver, or throws.
  std::function<std::shared_ptr<const void>(double bytes)> hold_on_gpu;

  /// The program of a Compute. It has been checked against the op table, so the receiver does not
  /// check it again.
  std::shared_ptr<detail::Program> program;
  bool is_brief = false;  ///< Whether `program` takes about a millisecond at most.

  /// The owner's test split, if the job evaluates on it. It is of the kind of `dataset` or `raw`.
  std::optional<RowSource> test_dataset;
  std::optional<RawData> test_raw;
};

/// A message in transit.
struct Packet {
  Conversation conversation = 0;
  std::vector<std::uint8_t> bytes;    ///< A FlatBuffer, which its receiver has yet to verify.
  std::vector<detail::Array> arrays;  ///< Shared in a process, and sent in chunks on a link.
  Attachments attachments;
  bool verified = false;  ///< Whether the link or is_brief() has verified `bytes`.
  /// Why the link has discarded the message. The packet then has no bytes, and unpack() throws
  /// this.
  std::string refusal;
};

/// The limits of one packet. They also apply within a process, so that what works there works over
/// a link.
inline constexpr std::size_t max_message_bytes = std::size_t{64} << 20;
inline constexpr std::size_t max_tensors = 65536;
inline constexpr std::uint64_t max_tensor_bytes = std::uint64_t{8} << 30;

std::uint64_t bytes_of(std::span<const detail::Array> arrays);

/// Each throws, with both sizes, if its limit is exceeded.
void check_message_bytes(std::size_t bytes);
void check_tensor_count(std::size_t count);
void check_tensor_bytes(std::uint64_t bytes);

}  // namespace weft::actors
