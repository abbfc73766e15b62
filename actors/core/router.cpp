#include "actors/core/router.hpp"

#include <fmt/core.h>

#include <utility>

namespace weft::actors {
namespace {

/// One direction between two parties of a process.
class Shortcut final : public Connection {
 public:
  Shortcut(std::weak_ptr<Party> to, Peer known_as) : to_(std::move(to)), known_as_(known_as) {}

  void send(Packet packet) override {
    if (const auto party = to_.lock()) party->arrive(known_as_, std::move(packet));
  }
  void close(const std::string& reason) override {
    if (const auto party = to_.lock()) party->detach(known_as_, reason);
  }

 private:
  std::weak_ptr<Party> to_;
  Peer known_as_;
};

Identity vouched(Identity identity) {
  identity.authenticated = true;
  identity.in_process = true;
  return identity;
}

}  // namespace

ActorId Party::new_actor() {
  const std::lock_guard lock(mutex_);
  return next_actor_++;
}

void Party::add(ActorId id, std::unique_ptr<Mailbox> mailbox) {
  const std::lock_guard lock(mutex_);
  if (closed_) {
    mailbox->close(*closed_);
    throw Error(*closed_);
  }
  members_[id].mailbox = std::move(mailbox);
}

void Party::remove(ActorId id, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  const auto member = members_.extract(id);
  if (!member) return;
  for (const Peer peer : member.mapped().watched) {
    const auto contact = contacts_.find(peer);
    if (contact != contacts_.end()) contact->second.watchers.erase(id);
  }
  member.mapped().mailbox->close(reason);
}

Peer Party::attach(const Identity& identity, std::shared_ptr<Connection> connection) {
  const std::lock_guard lock(mutex_);
  check_welcome(identity);
  const Peer peer = next_peer_++;
  admit(peer, identity, std::move(connection));
  contacts_.at(peer).is_link = true;
  return peer;
}

Peer Party::join(const std::shared_ptr<Party>& a, const std::shared_ptr<Party>& b) {
  // Both at once, so that neither can send before the other knows it.
  const std::scoped_lock lock(a->mutex_, b->mutex_);
  a->check_welcome(b->identity_);
  b->check_welcome(a->identity_);
  const Peer b_at_a = a->next_peer_++;
  const Peer a_at_b = b->next_peer_++;
  a->admit(b_at_a, vouched(b->identity_), std::make_shared<Shortcut>(b, a_at_b));
  b->admit(a_at_b, vouched(a->identity_), std::make_shared<Shortcut>(a, b_at_a));
  return b_at_a;
}

void Party::detach(Peer peer, const std::string& reason) {
  std::shared_ptr<Connection> connection;
  {
    const std::lock_guard lock(mutex_);
    const auto entry = contacts_.extract(peer);
    if (!entry) return;
    Contact& contact = entry.mapped();
    if (contact.identity.role == Role::node) nodes_.erase(contact.identity.name);
    if (identity_.role == Role::driver) lost_[peer] = reason;
    if (on_loss_) on_loss_(peer, contact.identity, reason);
    const Message notice = PeerLost{peer, reason};
    notify(gate, notice);
    for (const ActorId id : contact.watchers) notify(id, notice);
    connection = std::move(contact.connection);
  }
  connection->close(reason);
}

void Party::forget(Peer peer) {
  const std::lock_guard lock(mutex_);
  lost_.erase(peer);
}

std::optional<Peer> Party::linked_node(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto node = nodes_.find(name);
  if (node == nodes_.end() || !contacts_.at(node->second).is_link) return {};
  return node->second;
}

std::shared_ptr<Connection> Party::connection(Peer peer) {
  const std::lock_guard lock(mutex_);
  const auto contact = contacts_.find(peer);
  return contact != contacts_.end() ? contact->second.connection : nullptr;
}

std::shared_ptr<Intake> Party::intake(Peer peer) {
  const std::shared_ptr<Connection> way = connection(peer);
  return way ? way->intake() : nullptr;
}

std::vector<std::string> Party::drivers() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [peer, contact] : contacts_) {
    if (contact.identity.role == Role::driver) names.push_back(contact.identity.name);
  }
  return names;
}

void Party::arrive(Peer from, Packet packet) {
  const std::lock_guard lock(mutex_);
  const auto member = members_.find(identity_.role == Role::node ? gate : packet.conversation);
  if (member == members_.end() || !contacts_.contains(from)) return;
  member->second.mailbox->post(from, std::move(packet));
}

void Party::send(ActorId from, Peer to, Packet packet) {
  std::shared_ptr<Connection> connection;
  {
    const std::lock_guard lock(mutex_);
    if (identity_.role == Role::driver && from != gate) watch(from, to);
    const auto contact = contacts_.find(to);
    if (contact == contacts_.end()) return;
    connection = contact->second.connection;
  }
  packet.loans = {};
  connection->send(std::move(packet));
}

bool Party::post(ActorId to, Packet packet) {
  const std::lock_guard lock(mutex_);
  const auto member = members_.find(to);
  if (member == members_.end()) return false;
  member->second.mailbox->post(itself, std::move(packet));
  return true;
}

void Party::close(const std::string& reason, const std::optional<std::string>& farewell) {
  std::map<Peer, Contact> contacts;
  {
    const std::lock_guard lock(mutex_);
    closed_ = reason;
    for (const auto& [id, member] : members_) member.mailbox->close(reason);
    members_.clear();
    contacts.swap(contacts_);
    nodes_.clear();
  }
  for (const auto& [peer, contact] : contacts) contact.connection->close(farewell.value_or(reason));
}

void Party::check_welcome(const Identity& identity) const {
  if (closed_) throw Error(*closed_);
  if (identity.role == Role::node && nodes_.contains(identity.name)) {
    throw Error(fmt::format("there is already a node named \"{}\"", identity.name));
  }
}

void Party::admit(Peer peer, const Identity& identity, std::shared_ptr<Connection> connection) {
  contacts_[peer] = {identity, std::move(connection), {}};
  if (identity.role == Role::node) nodes_[identity.name] = peer;
  notify(gate, PeerJoined{peer, identity});
}

void Party::notify(ActorId id, const Message& notice) {
  const auto member = members_.find(id);
  if (member != members_.end()) member->second.mailbox->post(itself, pack(0, notice));
}

void Party::watch(ActorId id, Peer peer) {
  const auto member = members_.find(id);
  if (member == members_.end() || !member->second.watched.insert(peer).second) return;
  if (const auto contact = contacts_.find(peer); contact != contacts_.end()) {
    contact->second.watchers.insert(id);
  } else {
    const auto loss = lost_.find(peer);
    notify(id, PeerLost{peer, loss != lost_.end() ? loss->second : "it has joined again since"});
  }
}

}  // namespace weft::actors
