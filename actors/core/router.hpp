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

/// The way to one actor. Both calls only queue, since the party is locked meanwhile.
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

/// The way to one peer: a link, or another party in this process. Thread-safe, and never waits.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  virtual void send(Packet packet) = 0;
  virtual void close(const std::string& reason) = 0;
  /// Only a link has one.
  virtual std::shared_ptr<ReceiveLimits> receive_limits() const { return {}; }
};

/// A node or a driver: its actors, its peers, and the routes between them. It decodes nothing.
///
/// A node hands all that its peers send to the gate. A driver hands it to the actor that owns the
/// conversation, and drops it if there is none any more. The gate hears of every peer; a driver's
/// other actors hear of the loss of those that they have sent to. Thread-safe.
class Router {
 public:
  /// Called with the party locked, before any actor hears of the loss.
  using OnLoss = std::function<void(Peer, const Identity&, const std::string& reason)>;

  explicit Router(Identity identity, OnLoss on_loss = {})
      : identity_(std::move(identity)), on_loss_(std::move(on_loss)) {}

  const Identity& identity() const { return identity_; }

  /// A number that no actor of this party has had. Those below 1024 are for fixed actors.
  ActorId new_actor();
  /// If the party is closed, closes the mailbox and throws.
  void add(ActorId id, std::unique_ptr<Mailbox> mailbox);
  void remove(ActorId id, const std::string& reason);

  /// Throws if the party is closed, or the peer is a node and so is another with its name.
  Peer attach(const Identity& identity, std::shared_ptr<Connection> connection);
  /// Closes the connection, and tells the actors. Does nothing the second time.
  void detach(Peer peer, const std::string& reason);
  /// Attaches two parties of this process to each other. Returns a's number for b.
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

  /// From a connection.
  void arrive(Peer from, Packet packet);
  /// From an actor to a peer.
  void send(ActorId from, Peer to, Packet packet);
  /// To an actor, from another or from the program. Returns whether the actor is still there.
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
  void check_welcome(const Identity& identity) const;
  void admit(Peer peer, const Identity& identity, std::shared_ptr<Connection> connection);
  void notify(ActorId id, const Message& notice);
  void watch(ActorId id, Peer peer);

  const Identity identity_;
  const OnLoss on_loss_;
  std::mutex mutex_;
  std::optional<std::string> closed_;  ///< Why.
  ActorId next_actor_ = 1024;
  Peer next_peer_ = 1;
  std::map<ActorId, LocalActor> actors_;
  std::map<Peer, PeerLink> peers_;
  std::map<std::string, Peer> nodes_;
  /// On a driver, why each peer was lost.
  std::unordered_map<Peer, std::string> lost_;
};

}  // namespace weft::actors
