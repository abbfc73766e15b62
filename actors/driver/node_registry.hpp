#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weft/node.hpp>

#include "actors/core/time.hpp"
#include "actors/messages/packet.hpp"

namespace weft::actors {

/// The nodes that a driver has reached. A site that reconnects is a new Node and Peer with the old
/// name. A node is marked as lost before any actor is told of the loss. It keeps the metric
/// weft_node_up. Thread-safe, and it calls no actor while it is locked, so any actor may use it.
class NodeRegistry {
 public:
  struct Entry {
    Node node;
    Peer peer = itself;
    std::string address;  ///< The node's end of the link.
    Time since;           ///< When it joined, or was lost.
    std::optional<std::string> loss;
    std::optional<std::chrono::sys_seconds> certificate_expiry;
    std::optional<std::chrono::sys_seconds> certificate_overdue;
  };

  /// Adds a node. Removes the earlier nodes of that name that nothing refers to, and returns their
  /// Peers.
  std::vector<Peer> add(Entry entry);
  void lose(const std::string& name, Peer peer, const std::string& reason, Time now);
  /// Notes that a node has renewed the certificate of its link.
  void note_renewal(const Identity& node, Peer peer);
  /// Releases all nodes. Later calls to add() do nothing.
  void close();

  /// The connected nodes, in the order of their names.
  std::vector<Node> living() const;
  /// The newest node of each name, connected or lost, in the order of their names.
  std::vector<Entry> latest() const;
  std::optional<Node> latest(const std::string& name) const;
  /// The name and Peer of the connected node whose link ends at this address.
  std::optional<std::pair<std::string, Peer>> living_at(const std::string& address) const;
  bool is_living(const std::string& name, Peer peer) const;
  /// The newest node of each name, and earlier ones that the program may still use, in the order
  /// that they were added.
  std::vector<Node> all() const;
  /// A counter that grows whenever a node joins or is lost.
  std::uint64_t changes() const;

  /// Waits until at least `count` nodes are connected, and returns whether they are. An actor must
  /// not call it.
  bool wait_for(std::size_t count, Time deadline) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  /// Only the last entry of a name can be connected.
  std::map<std::string, std::vector<Entry>> by_name_;
  std::size_t living_ = 0;
  std::uint64_t changes_ = 0;
  bool closed_ = false;
};

}  // namespace weft::actors
