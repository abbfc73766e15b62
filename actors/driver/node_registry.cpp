#include "actors/driver/node_registry.hpp"

#include <utility>

#include "monitoring/instruments.hpp"

namespace weft::actors {

std::vector<Peer> NodeRegistry::add(Entry entry) {
  const std::lock_guard lock(mutex_);
  if (closed_) return {};
  std::vector<Entry>& entries = by_name_[entry.node.name()];
  // Keep the previous entry: the actors may not have been told of its loss yet.
  const Peer last = entries.empty() ? itself : entries.back().peer;
  std::vector<Peer> unused;
  std::erase_if(entries, [&](const Entry& old) {
    if (old.peer == last || old.node.state().use_count() > 1) return false;
    unused.push_back(old.peer);
    return true;
  });
  series(monitoring::Metric::node_up, entry.node.name()).set(1);
  entries.push_back(std::move(entry));
  ++living_;
  ++changes_;
  changed_.notify_all();
  return unused;
}

void NodeRegistry::lose(const std::string& name, Peer peer, const std::string& reason, Time now) {
  const std::lock_guard lock(mutex_);
  const auto entries = by_name_.find(name);
  if (entries == by_name_.end() || entries->second.back().peer != peer) return;
  entries->second.back().loss = reason;
  entries->second.back().since = now;
  series(monitoring::Metric::node_up, name).set(0);
  --living_;
  ++changes_;
}

void NodeRegistry::note_renewal(const Identity& node, Peer peer) {
  const std::lock_guard lock(mutex_);
  const auto entries = by_name_.find(node.name);
  if (entries == by_name_.end() || entries->second.back().peer != peer) return;
  entries->second.back().certificate_expiry = node.certificate_expiry;
  entries->second.back().certificate_overdue = node.certificate_overdue;
}

void NodeRegistry::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& [name, entries] : by_name_) {
    if (!entries.back().loss) series(monitoring::Metric::node_up, name).set(0);
  }
  by_name_.clear();
  living_ = 0;
  ++changes_;
  changed_.notify_all();
}

std::vector<Node> NodeRegistry::living() const {
  const std::lock_guard lock(mutex_);
  std::vector<Node> nodes;
  for (const auto& [name, entries] : by_name_) {
    if (!entries.back().loss) nodes.push_back(entries.back().node);
  }
  return nodes;
}

std::vector<NodeRegistry::Entry> NodeRegistry::latest() const {
  const std::lock_guard lock(mutex_);
  std::vector<Entry> last;
  last.reserve(by_name_.size());
  for (const auto& [name, entries] : by_name_) last.push_back(entries.back());
  return last;
}

std::optional<Node> NodeRegistry::latest(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto entries = by_name_.find(name);
  return entries != by_name_.end() ? std::optional(entries->second.back().node) : std::nullopt;
}

std::optional<std::pair<std::string, Peer>> NodeRegistry::living_at(
    const std::string& address) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entries] : by_name_) {
    const Entry& last = entries.back();
    if (!last.loss && last.address == address) return std::pair(name, last.peer);
  }
  return {};
}

bool NodeRegistry::is_living(const std::string& name, Peer peer) const {
  const std::lock_guard lock(mutex_);
  const auto entries = by_name_.find(name);
  return entries != by_name_.end() && entries->second.back().peer == peer &&
         !entries->second.back().loss;
}

std::vector<Node> NodeRegistry::all() const {
  const std::lock_guard lock(mutex_);
  std::map<Peer, Node> by_peer;
  for (const auto& [name, entries] : by_name_) {
    for (const Entry& entry : entries) by_peer.emplace(entry.peer, entry.node);
  }
  std::vector<Node> nodes;
  nodes.reserve(by_peer.size());
  for (const auto& [peer, node] : by_peer) nodes.push_back(node);
  return nodes;
}

std::uint64_t NodeRegistry::changes() const {
  const std::lock_guard lock(mutex_);
  return changes_;
}

bool NodeRegistry::wait_for(std::size_t count, Time deadline) const {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return closed_ || living_ >= count; });
  return living_ >= count;
}

}  // namespace weft::actors
