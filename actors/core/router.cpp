#include "actors/core/router.hpp"

#include <fmt/core.h>

#include <utility>

namespace weft::actors {
namespace {

/// One direction of a connection between two routers in the same process.
class InProcessConnection final : public Connection {
 public:
  InProcessConnection(std::weak_ptr<Router> to, Peer known_as)
      : to_(std::move(to)), known_as_(known_as) {}

  void send(Packet packet) override {
    if (const auto router = to_.lock()) router->arrive(known_as_, std::move(packet));
  }
  void close(const std::string& reason) override {
    if (const auto router = to_.lock()) router->detach(known_as_, reason);
  }

 private:
  std::weak_ptr<Router> to_;
  Peer known_as_;
};

Identity as_in_process(Identity identity) {
  identity.authenticated = true;
  identity.in_process = true;
  return identity;
}

}  // namespace

ActorId Router::new_actor() {
  const std::lock_guard lock(mutex_);
  return next_actor_++;
}

void Router::add(ActorId id, std::unique_ptr<Mailbox> mailbox) {
  const std::lock_guard lock(mutex_);
  if (closed_) {
    mailbox->close(*closed_);
    throw Error(*closed_);
  }
  actors_[id].mailbox = std::move(mailbox);
}

void Router::remove(ActorId id, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  const auto actor = actors_.extract(id);
  if (!actor) return;
  for (const Peer peer : actor.mapped().watched) {
    const auto link = peers_.find(peer);
    if (link != peers_.end()) link->second.watchers.erase(id);
  }
  actor.mapped().mailbox->close(reason);
}

Peer Router::attach(const Identity& identity, std::shared_ptr<Connection> connection) {
  const std::lock_guard lock(mutex_);
  check_can_attach(identity);
  const Peer peer = next_peer_++;
  admit(peer, identity, std::move(connection));
  peers_.at(peer).is_link = true;
  return peer;
}

Peer Router::join(const std::shared_ptr<Router>& a, const std::shared_ptr<Router>& b) {
  // Both at once, so that neither can send before the other knows it.
  const std::scoped_lock lock(a->mutex_, b->mutex_);
  a->check_can_attach(b->identity_);
  b->check_can_attach(a->identity_);
  const Peer b_at_a = a->next_peer_++;
  const Peer a_at_b = b->next_peer_++;
  a->admit(b_at_a, as_in_process(b->identity_), std::make_shared<InProcessConnection>(b, a_at_b));
  b->admit(a_at_b, as_in_process(a->identity_), std::make_shared<InProcessConnection>(a, b_at_a));
  return b_at_a;
}

void Router::detach(Peer peer, const std::string& reason) {
  std::shared_ptr<Connection> connection;
  {
    const std::lock_guard lock(mutex_);
    const auto entry = peers_.extract(peer);
    if (!entry) return;
    PeerLink& link = entry.mapped();
    if (link.identity.role == Role::node) nodes_.erase(link.identity.name);
    if (identity_.role == Role::driver) lost_[peer] = reason;
    if (on_loss_) on_loss_(peer, link.identity, reason);
    const Message notice = PeerLost{peer, reason};
    notify(front_actor, notice);
    for (const ActorId id : link.watchers) notify(id, notice);
    connection = std::move(link.connection);
  }
  connection->close(reason);
}

void Router::forget(Peer peer) {
  const std::lock_guard lock(mutex_);
  lost_.erase(peer);
}

std::optional<Peer> Router::linked_node(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto node = nodes_.find(name);
  if (node == nodes_.end() || !peers_.at(node->second).is_link) return {};
  return node->second;
}

std::shared_ptr<Connection> Router::connection(Peer peer) {
  const std::lock_guard lock(mutex_);
  const auto link = peers_.find(peer);
  return link != peers_.end() ? link->second.connection : nullptr;
}

std::shared_ptr<ReceiveLimits> Router::receive_limits(Peer peer) {
  const std::shared_ptr<Connection> target = connection(peer);
  return target ? target->receive_limits() : nullptr;
}

std::vector<std::string> Router::drivers() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [peer, link] : peers_) {
    if (link.identity.role == Role::driver) names.push_back(link.identity.name);
  }
  return names;
}

void Router::arrive(Peer from, Packet packet) {
  const std::lock_guard lock(mutex_);
  const auto actor = actors_.find(identity_.role == Role::node ? front_actor : packet.conversation);
  if (actor == actors_.end() || !peers_.contains(from)) return;
  actor->second.mailbox->post(from, std::move(packet));
}

void Router::send(ActorId from, Peer to, Packet packet) {
  std::shared_ptr<Connection> connection;
  {
    const std::lock_guard lock(mutex_);
    if (identity_.role == Role::driver && from != front_actor) watch(from, to);
    const auto link = peers_.find(to);
    if (link == peers_.end()) return;
    connection = link->second.connection;
  }
  packet.attachments = {};
  connection->send(std::move(packet));
}

bool Router::post(ActorId to, Packet packet) {
  const std::lock_guard lock(mutex_);
  const auto actor = actors_.find(to);
  if (actor == actors_.end()) return false;
  actor->second.mailbox->post(itself, std::move(packet));
  return true;
}

void Router::close(const std::string& reason, const std::optional<std::string>& farewell) {
  std::map<Peer, PeerLink> contacts;
  {
    const std::lock_guard lock(mutex_);
    closed_ = reason;
    for (const auto& [id, actor] : actors_) actor.mailbox->close(reason);
    actors_.clear();
    contacts.swap(peers_);
    nodes_.clear();
  }
  for (const auto& [peer, link] : contacts) link.connection->close(farewell.value_or(reason));
}

void Router::check_can_attach(const Identity& identity) const {
  if (closed_) throw Error(*closed_);
  if (identity.role == Role::node && nodes_.contains(identity.name)) {
    throw Error(fmt::format("there is already a node named \"{}\"", identity.name));
  }
}

void Router::admit(Peer peer, const Identity& identity, std::shared_ptr<Connection> connection) {
  peers_[peer] = {identity, std::move(connection), {}};
  if (identity.role == Role::node) nodes_[identity.name] = peer;
  notify(front_actor, PeerJoined{peer, identity});
}

void Router::notify(ActorId id, const Message& notice) {
  const auto actor = actors_.find(id);
  if (actor != actors_.end()) actor->second.mailbox->post(itself, pack(0, notice));
}

void Router::watch(ActorId id, Peer peer) {
  const auto actor = actors_.find(id);
  if (actor == actors_.end() || !actor->second.watched.insert(peer).second) return;
  if (const auto link = peers_.find(peer); link != peers_.end()) {
    link->second.watchers.insert(id);
  } else {
    const auto loss = lost_.find(peer);
    notify(id, PeerLost{peer, loss != lost_.end() ? loss->second : "it has joined again since"});
  }
}

}  // namespace weft::actors
