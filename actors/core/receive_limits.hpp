#pragma once

// Which messages a link may hold in memory. docs/protocol.md gives the rules.

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "actors/messages/packet.hpp"
#include "actors/messages/streams.hpp"

namespace weft::actors {

/// Tracks what a node or driver has agreed to receive over one link. The link checks here before it
/// allocates for a message. Any peer may send small messages. A large one must be an answer that
/// this end has asked for, or work that fits a node's quota. Thread-safe.
class ReceiveLimits {
 public:
  /// A message of up to this size, with its tensors, needs no agreement.
  static constexpr std::uint64_t small_bytes = std::uint64_t{1} << 20;
  /// How many bytes of small messages may wait for an actor to read them.
  static constexpr std::uint64_t small_backlog = std::uint64_t{16} << 20;
  /// How much work may wait for a node to read it, beyond the quota.
  static constexpr std::uint64_t work_backlog = std::uint64_t{256} << 20;
  /// An update may have this many bytes for each element that its Run had. A secure sum takes 8.
  static constexpr std::uint64_t update_bytes_per_element = 16;

  /// The bytes that are arriving, or wait for an actor.
  using Backlog = std::atomic<std::uint64_t>;
  /// Holds bytes in a Backlog, until the last copy of the pointer is destroyed.
  using Reservation = std::shared_ptr<const void>;

  /// At a node, `quota` is the most bytes of tensors in one message of work, and `work` is the
  /// backlog that all links from drivers of one name share. A driver accepts no work, and needs
  /// neither.
  explicit ReceiveLimits(Role peer, std::uint64_t quota = 0, std::shared_ptr<Backlog> work = {});

  /// Notes the answers that a packet asks for. Call it before the packet leaves.
  void sending(const Packet& packet);
  /// Agrees to one Transfer with a tensor of this size.
  void expect(Id transfer, std::uint64_t bytes);
  /// Agrees to messages of a parallel run with tensors of up to this size, until its Forget.
  void expect_from_stage(Conversation run, std::uint64_t bytes);
  /// open() allows another node's transfers on a route, and close() ends that.
  void open(Route ticket);
  void close(Route ticket);

  /// Call it before reading a parcel frame. Throws if the link must end.
  Reservation reserve_parcel(std::uint64_t bytes);
  /// Checks a packet whose tensors are yet to arrive. If it is refused, returns the packet to
  /// deliver in its place: a Transfer with a fault, or a packet with only a `refusal`. Throws if
  /// the link must end.
  std::optional<Packet> admit(Packet& packet, std::uint64_t tensor_bytes);

 private:
  /// What a driver awaits in one conversation.
  struct ExpectedAnswers {
    std::uint64_t update_bytes = 0;
    std::uint64_t answers_due = 0;
  };
  /// The most bytes that one message may have, and why.
  struct Allowance {
    std::uint64_t bytes = small_bytes;
    enum class Basis : std::uint8_t { none, answer, work, stage } basis = Basis::none;
  };

  // These need the lock.
  /// A message that is an answer uses up the request that it answers.
  Allowance allowance_at_driver(const Packet& packet);
  Allowance allowance_at_node(const Packet& packet);
  bool awaits_long_answer() const;

  const Role peer_;
  const std::uint64_t quota_;
  const std::shared_ptr<Backlog> work_;  ///< Null at a driver.
  const std::shared_ptr<Backlog> small_ = std::make_shared<Backlog>(0);
  const std::shared_ptr<Backlog> of_stages_ = std::make_shared<Backlog>(0);

  std::mutex mutex_;
  // At a driver:
  std::map<Conversation, ExpectedAnswers> jobs_;
  std::uint64_t catalogues_due_ = 0;
  std::unordered_map<Id, std::uint64_t> transfers_due_;
  std::map<Conversation, std::uint64_t> stage_bytes_;
  // At a node:
  std::set<Conversation> installed_;
  std::set<Conversation> awaiting_weights_;
  std::set<Route> routes_;
};

}  // namespace weft::actors
