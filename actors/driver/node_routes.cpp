#include "actors/driver/node_routes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <vector>

#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

/// Tickets are random, since drivers that share a node must neither collide nor guess each other's.
Route new_ticket() {
  std::random_device random;
  return std::uniform_int_distribution<Route>(within_node + 1)(random);
}

}  // namespace

std::optional<Route> NodeRoutes::route(const Contact& a, const Contact& b) {
  if (a.peer == b.peer) return within_node;
  const auto [entry, is_new] = introductions_.try_emplace(std::minmax(a.peer, b.peer));
  Introduction& introduction = entry->second;
  if (is_new && ((a.is_local && b.is_local) || !a.address.empty() || !b.address.empty())) {
    const bool a_listens = b.address.empty();
    introduction = {new_ticket(), Stage::awaiting_listener, a_listens ? a : b, a_listens ? b : a};
    tickets_[introduction.ticket] = entry->first;
    send_(introduction.listener.peer, Introduce{introduction.ticket, introduction.dialler.name});
  }
  if (introduction.stage == Stage::relayed) return via_driver;
  return introduction.stage == Stage::direct ? std::optional(introduction.ticket) : std::nullopt;
}

void NodeRoutes::give_up(const Contact& a, const Contact& b) {
  end(introductions_.at(std::minmax(a.peer, b.peer)), "they did not meet in time");
}

void NodeRoutes::introduced(Peer from, Route ticket) {
  Introduction* introduction = find(from, ticket);
  if (introduction == nullptr || from != introduction->listener.peer) return;
  if (introduction->stage != Stage::awaiting_listener) {
    introduction->stage = Stage::direct;
    return;
  }
  introduction->stage = Stage::awaiting_dialler;
  const auto& [peer, name, address, is_local] = introduction->listener;
  const bool in_one_process = is_local && introduction->dialler.is_local;
  send_(introduction->dialler.peer, Introduce{ticket, name, true, in_one_process ? "" : address});
}

void NodeRoutes::parted(Peer from, const Parted& parted) {
  if (Introduction* introduction = find(from, parted.ticket)) end(*introduction, parted.reason);
}

void NodeRoutes::lost(Peer peer, const std::string& reason) {
  std::vector<Route> affected;
  for (const auto& [ticket, pair] : tickets_) {
    if (pair.first == peer || pair.second == peer) affected.push_back(ticket);
  }
  for (const Route ticket : affected) end(*find(peer, ticket), reason);
}

NodeRoutes::Introduction* NodeRoutes::find(Peer from, Route ticket) {
  const auto entry = tickets_.find(ticket);
  if (entry == tickets_.end() || (from != entry->second.first && from != entry->second.second)) {
    return nullptr;
  }
  return &introductions_.at(entry->second);
}

void NodeRoutes::end(Introduction& introduction, const std::string& reason) {
  for (const Peer peer : {introduction.listener.peer, introduction.dialler.peer}) {
    send_(peer, Parted{introduction.ticket, reason});
  }
  const Pair pair = tickets_.extract(introduction.ticket).mapped();
  if (introduction.stage == Stage::direct) {
    introductions_.erase(pair);  // A direct route worked before, so the next move tries again.
    return;
  }
  introduction.stage = Stage::relayed;
  detail::log(LogLevel::info,
              fmt::format("relaying between {} and {}: {}", introduction.dialler.name,
                          introduction.listener.name, reason));
}

}  // namespace weft::actors
