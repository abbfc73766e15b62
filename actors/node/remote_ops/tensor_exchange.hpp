#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "actors/core/protocol.hpp"
#include "actors/node/policy/node_context.hpp"
#include "actors/node/policy/taint.hpp"

namespace weft::actors {

/// The part of the tensor store that moves tensors: the routes that each driver has opened to other
/// nodes, and the transfers that wait for their Receive. A transfer is used only by a Receive that
/// names it and its route, and only the node that the driver introduced can send on a route.
///
/// Every tensor that leaves the node does so by send(), which enforces the tensor's taint.
class TensorExchange {
 public:
  /// Starts connecting this node to the partner node. The result reaches the tensor store as a
  /// Dialled message.
  using Dial = std::function<void(const Introduce&)>;

  static constexpr std::size_t max_waiting = std::size_t{1} << 20;  ///< For each driver.
  static constexpr std::size_t max_routes = 65536;                  ///< For each driver.

  /// A transfer that waits for its Receive.
  struct Arrival {
    detail::Slot slot;
    TaintRef mark;
    Charge charge;
  };

  /// Without `dial`, every introduction is refused. `node_context` must outlive this.
  TensorExchange(NodeContext& node_context, Dial dial)
      : node_context_(node_context), dial_(std::move(dial)) {}

  /// Each returns the driver whose streams may now go on, or nothing if it does not handle this
  /// kind of message.
  std::optional<Peer> from_driver(Envelope& envelope, Outbox& out);
  std::optional<Peer> from_node(Envelope& envelope, Outbox& out);

  void node_joined(Peer peer, const std::string& name) { links_[name] = peer; }
  void node_lost(const std::string& name, const std::string& reason, Outbox& out);
  void dialled(const Dialled& result, Outbox& out);
  /// Closes a driver's routes, and drops its transfers.
  void release(Peer driver, Outbox& out);

  /// Sends a tensor along its route. If its taint forbids that, sends a fault with the reason
  /// instead.
  void send(Peer driver, Transfer transfer, const TaintRef& taint, Outbox& out);
  /// The transfer if it has come, a fault if it never will, and otherwise nothing.
  std::optional<Arrival> take(Peer driver, Route route, Id transfer);

  /// The node at the other end of a driver's route, if that is open.
  std::optional<Peer> peer_on(Peer driver, Route ticket) const;

  /// The name of the node at the other end of a direct route, or null for any other route.
  const std::string* partner_name(Peer driver, Route route) {
    const Partner* partner = partner_of(driver, route);
    return partner != nullptr ? &partner->name : nullptr;
  }

  void count(Holdings& holdings) const;

 private:
  /// The node at the other end of a route.
  struct Partner {
    Peer driver = itself;
    std::string name;
    Peer peer = itself;  ///< Set once either node has sent the other Introduced.
    detail::Fault closed;
  };
  struct DriverState {
    std::map<std::pair<Route, Id>, Arrival> waiting;
    std::size_t routes = 0;
  };

  void introduce(Peer driver, const Introduce& request, Outbox& out);
  /// Sends Introduced to the partner. Returns false if there is no link to it.
  bool greet(Route ticket, Partner& partner, Outbox& out);
  /// Closes a route, and notifies the driver and the partner, except for the peer `told_by`.
  void close(Route ticket, Partner& partner, const std::string& reason, Peer told_by,
             Outbox& out) const;
  /// Throws the reason if a tainted tensor may not go to `to`. Writes the outcome to the audit log
  /// either way.
  void check_release(Peer driver, Peer to, const Transfer& transfer, const Taint& taint);
  /// Keeps a transfer until its Receive. Throws if too many of the driver's transfers wait already.
  /// If the quota has no room for the tensor, a fault is kept in its place.
  void park(Peer driver, Transfer&& transfer, TaintRef taint = {});
  Partner* partner_of(Peer driver, Route ticket);

  NodeContext& node_context_;
  Dial dial_;
  std::map<std::string, Peer> links_;
  std::map<Route, Partner> partners_;
  std::map<Peer, DriverState> drivers_;
};

/// Adds one value to the totals in `holdings`.
inline void count(const detail::Slot& slot, Holdings& holdings) {
  ++holdings.tensors;
  if (slot.array.memory) holdings.bytes += slot.array.spec.bytes();
}

}  // namespace weft::actors
