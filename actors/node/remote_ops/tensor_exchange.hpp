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

/// The store's part in moving tensors: the routes that each driver has opened to other nodes, and
/// the transfers that wait for their Receive. A transfer is used only by a Receive that names it
/// and its route, and only the node that the driver introduced can send on a route.
///
/// Every tensor that leaves the node does so by send(), which holds it to its taint.
class TensorExchange {
 public:
  /// Starts to link this node to the partner, and ends in a Dialled to the store.
  using Dial = std::function<void(const Introduce&)>;

  static constexpr std::size_t max_waiting = std::size_t{1} << 20;  ///< For each driver.
  static constexpr std::size_t max_routes = 65536;                  ///< For each driver.

  struct Arrival {
    detail::Slot slot;
    TaintRef mark;
    Charge charge;
  };

  /// Without `dial`, it refuses every introduction. `node_context` must outlive it.
  TensorExchange(NodeContext& node_context, Dial dial)
      : node_context_(node_context), dial_(std::move(dial)) {}

  /// Each returns the driver whose streams may now go on, or nothing if the message was not its
  /// business.
  std::optional<Peer> from_driver(Envelope& envelope, Outbox& out);
  std::optional<Peer> from_node(Envelope& envelope, Outbox& out);

  void node_joined(Peer peer, const std::string& name) { links_[name] = peer; }
  void node_lost(const std::string& name, const std::string& reason, Outbox& out);
  void dialled(const Dialled& result, Outbox& out);
  /// Closes a driver's routes, and drops its transfers.
  void release(Peer driver, Outbox& out);

  /// What may not leave is replaced by the refusal.
  void send(Peer driver, Transfer transfer, const TaintRef& mark, Outbox& out);
  /// The transfer if it has come, a fault if it never will, and otherwise nothing.
  std::optional<Arrival> take(Peer driver, Route route, Id transfer);

  void count(Holdings& holdings) const;

 private:
  struct Partner {
    Peer driver = itself;
    std::string name;
    Peer peer = itself;  ///< Once it has been greeted, or has greeted.
    detail::Fault closed;
  };
  struct Account {
    std::map<std::pair<Route, Id>, Arrival> waiting;
    std::size_t routes = 0;
  };

  void introduce(Peer driver, const Introduce& request, Outbox& out);
  /// Returns whether there is a link to greet over.
  bool greet(Route ticket, Partner& partner, Outbox& out);
  /// Tells the driver and the partner, unless that is who said so.
  void close(Route ticket, Partner& partner, const std::string& reason, Peer told_by,
             Outbox& out) const;
  /// Throws the reason if a tainted tensor may not go there. Records it either way.
  void clear(Peer driver, Peer to, const Transfer& transfer, const Taint& taint);
  /// Throws if too many of the driver's wait already. One for which there is no room waits as that
  /// fault.
  void park(Peer driver, Transfer&& transfer, TaintRef mark = {});
  Partner* partner_of(Peer driver, Route ticket);

  NodeContext& node_context_;
  Dial dial_;
  std::map<std::string, Peer> links_;
  std::map<Route, Partner> partners_;
  std::map<Peer, Account> accounts_;
};

/// Adds one value.
inline void count(const detail::Slot& slot, Holdings& holdings) {
  ++holdings.tensors;
  if (slot.array.memory) holdings.bytes += slot.array.spec.bytes();
}

}  // namespace weft::actors
