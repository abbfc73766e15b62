#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "actors/driver/remote_host.hpp"
#include "actors/messages/message.hpp"

namespace weft::actors {

/// A driver's routes between pairs of its nodes: direct where the two can be introduced, and
/// otherwise through the driver. Not thread-safe.
class NodeRoutes {
 public:
  using Send = std::function<void(Peer, const Message&)>;

  explicit NodeRoutes(Send send) : send_(std::move(send)) {}

  /// The route between two nodes, or nothing while they are being introduced. The first call starts
  /// the introduction.
  std::optional<Route> route(const Contact& a, const Contact& b);
  /// Relays between the two from now on.
  void give_up(const Contact& a, const Contact& b);

  /// These handle the messages Introduced, Parted and PeerLost.
  void introduced(Peer from, Route ticket);
  void parted(Peer from, const Parted& parted);
  void lost(Peer peer, const std::string& reason);

 private:
  enum class Stage : std::uint8_t { awaiting_listener, awaiting_dialler, direct, relayed };
  using Pair = std::pair<Peer, Peer>;
  struct Introduction {
    Route ticket = via_driver;
    Stage stage = Stage::relayed;
    Contact listener;
    Contact dialler;
  };

  /// Null unless the ticket is open, and `from` is one of its two nodes.
  Introduction* find(Peer from, Route ticket);
  void end(Introduction& introduction, const std::string& reason);

  Send send_;
  std::map<Pair, Introduction> introductions_;
  std::map<Route, Pair> tickets_;
};

}  // namespace weft::actors
