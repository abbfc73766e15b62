#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "actors/core/protocol.hpp"

namespace weft::actors {

/// The message queue of one actor. Both calls must only enqueue, since they run under the router's
/// lock.
class Mailbox {
 public:
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  virtual ~Mailbox() = default;

  virtual void post(Peer from, Packet packet) = 0;
  /// Stops the actor, after what was posted before.
  virtual void close(const std::string& reason) = 0;
};

/// Sends to one peer: over a link, or directly to a router in this process. Thread-safe, and never
/// waits.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  virtual void send(Packet packet) = 0;
  virtual void close(const std::string& reason) = 0;
  /// Null unless the connection is a link.
  virtual std::shared_ptr<ReceiveLimits> receive_limits() const { return {}; }
};

/// Routes packets between the actors of one node or driver, and its peers. It decodes nothing.
///
/// A node's router delivers all that peers send to the front actor. A driver's router delivers a
/// packet to the actor that owns its conversation, and drops it if that actor has ended. The front
/// actor is told of every peer's arrival and loss; a driver's other actors are told only of the
/// loss of peers that they have sent to. Thread-safe.
class Router {
 public:
  /// Called under the router's lock, before any actor is told of the loss.
  using OnLoss = std::function<void(Peer, const Identity&, const std::string& reason)>;

  explicit Router(Identity identity, OnLoss on_loss = {})
      : identity_(std::move(identity)), on_loss_(std::move(on_loss)) {}

  const Identity& identity() const { return identity_; }

  /// Returns an id that no actor of this router has had. Ids below 1024 are for fixed actors.
  ActorId new_actor();
  /// If the router is closed, closes the mailbox and throws.
  void add(ActorId id, std::unique_ptr<Mailbox> mailbox);
  void remove(ActorId id, const std::string& reason);

  /// Adds a peer that a link has reached. Throws if the router is closed, or if the peer is a node
  /// with the same name as an attached node.
  Peer attach(const Identity& identity, std::shared_ptr<Connection> connection);
  /// Closes the connection, and tells the actors. Does nothing the second time.
  void detach(Peer peer, const std::string& reason);
  /// Attaches two routers of this process to each other. Returns the Peer by which `a` knows `b`.
  static Peer join(const std::shared_ptr<Router>& a, const std::shared_ptr<Router>& b);
  /// Drops the reason for which a peer was lost.
  void forget(Peer peer);
  /// The node of this name, if it came by attach().
  std::optional<Peer> linked_node(const std::string& name);
  /// Both are null if the peer is lost.
  std::shared_ptr<Connection> connection(Peer peer);
  std::shared_ptr<ReceiveLimits> receive_limits(Peer peer);
  /// The names of the peers that are drivers, in the order that they came.
  std::vector<std::string> drivers();

  /// Delivers a packet that a connection has received.
  void arrive(Peer from, Packet packet);
  /// Sends a packet from an actor to a peer.
  void send(ActorId from, Peer to, Packet packet);
  /// Delivers a packet to an actor, from another actor or from the calling program. Returns whether
  /// the actor still exists.
  bool post(ActorId to, Packet packet);

  /// Stops every actor and closes every connection. Peers are told `farewell`, if there is one.
  void close(const std::string& reason, const std::optional<std::string>& farewell = {});

 private:
  struct LocalActor {
    std::unique_ptr<Mailbox> mailbox;
    std::set<Peer> watched;
  };
  struct PeerLink {
    Identity identity;
    std::shared_ptr<Connection> connection;
    std::set<ActorId> watchers;
    bool is_link = false;
  };

  // These need the lock.
  void check_can_attach(const Identity& identity) const;
  void admit(Peer peer, const Identity& identity, std::shared_ptr<Connection> connection);
  void notify(ActorId id, const Message& notice);
  void watch(ActorId id, Peer peer);

  const Identity identity_;
  const OnLoss on_loss_;
  std::mutex mutex_;
  std::optional<std::string> closed_;  ///< Once closed, the reason.
  ActorId next_actor_ = 1024;
  Peer next_peer_ = 1;
  std::map<ActorId, LocalActor> actors_;
  std::map<Peer, PeerLink> peers_;
  std::map<std::string, Peer> nodes_;
  /// On a driver, why each peer was lost.
  std::unordered_map<Peer, std::string> lost_;
};

}  // namespace weft::actors
