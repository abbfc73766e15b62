#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "actors/driver/remote_host.hpp"
#include "actors/messages/message.hpp"

namespace weft::actors {

/// How a node's refusal to dial an address ends. The driver then asks the other node to dial.
inline constexpr std::string_view not_a_listed_peer =
    "it is not among the peers that its owner lists";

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
    bool is_reversed = false;  ///< Whether the two have swapped roles already.
  };

  /// Null unless the ticket is open, and `from` is one of its two nodes.
  Introduction* find(Peer from, Route ticket);
  /// Gives the introduction a new ticket, and sends it to the listener.
  void begin(Introduction& introduction);
  /// Tells both nodes that the ticket is closed. Returns false if it was a direct route, which is
  /// then forgotten, so that the next move tries again.
  bool close(Introduction& introduction, const std::string& reason);

  Send send_;
  std::map<Pair, Introduction> introductions_;
  std::map<Route, Pair> tickets_;
};

}  // namespace weft::actors
