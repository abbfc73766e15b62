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

/// The nodes that a driver has reached. A site that returns is a new Node and Peer with the old
/// name. A node is no longer living by the time that an actor hears of its loss. Thread-safe, and
/// it calls nothing while it is locked, so any actor may ask it.
class NodeRegistry {
 public:
  struct Entry {
    Node node;
    Peer peer = itself;
    std::string address;  ///< Its end of the link.
    Time since;           ///< When it joined, or was lost.
    std::optional<std::string> loss;
    std::optional<std::chrono::sys_seconds> certificate_expiry;
  };

  /// Returns the numbers of earlier nodes of that name, which nothing refers to any more.
  std::vector<Peer> add(Entry entry);
  void lose(const std::string& name, Peer peer, const std::string& reason, Time now);
  /// Lets all nodes go, and takes no more.
  void close();

  /// In the order of their names.
  std::vector<Node> living() const;
  /// The last node of each name, living or lost, in that order.
  std::vector<Entry> latest() const;
  std::optional<Node> latest(const std::string& name) const;
  /// The name and number of the living node whose link ends at this address.
  std::optional<std::pair<std::string, Peer>> living_at(const std::string& address) const;
  bool is_living(const std::string& name, Peer peer) const;
  /// The last of each name, and earlier ones that the program may still use, in the order that they
  /// were added.
  std::vector<Node> all() const;
  /// Grows with each arrival and loss.
  std::uint64_t changes() const;

  /// Waits until at least `count` are living, and returns whether they are. Not for an actor.
  bool wait_for(std::size_t count, Time deadline) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::map<std::string, std::vector<Entry>> by_name_;  ///< Only the last of a name can be living.
  std::size_t living_ = 0;
  std::uint64_t changes_ = 0;
  bool closed_ = false;
};

}  // namespace weft::actors
