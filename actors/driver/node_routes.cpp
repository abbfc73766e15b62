#include "actors/driver/node_routes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <vector>

#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

/// Drivers share nodes, and must neither collide nor guess each other's.
Route new_ticket() {
  std::random_device random;
  return std::uniform_int_distribution<Route>(within_node + 1)(random);
}

}  // namespace

std::optional<Route> NodeRoutes::route(const Contact& a, const Contact& b) {
  if (a.peer == b.peer) return within_node;
  const auto [entry, is_new] = meetings_.try_emplace(std::minmax(a.peer, b.peer));
  Meeting& meeting = entry->second;
  if (is_new && ((a.is_local && b.is_local) || !a.address.empty() || !b.address.empty())) {
    const bool a_listens = b.address.empty();
    meeting = {new_ticket(), Stage::telling, a_listens ? a : b, a_listens ? b : a};
    tickets_[meeting.ticket] = entry->first;
    send_(meeting.listener.peer, Introduce{meeting.ticket, meeting.greeter.name});
  }
  if (meeting.stage == Stage::relayed) return via_driver;
  return meeting.stage == Stage::direct ? std::optional(meeting.ticket) : std::nullopt;
}

void NodeRoutes::give_up(const Contact& a, const Contact& b) {
  end(meetings_.at(std::minmax(a.peer, b.peer)), "they did not meet in time");
}

void NodeRoutes::introduced(Peer from, Route ticket) {
  Meeting* meeting = find(from, ticket);
  if (meeting == nullptr || from != meeting->listener.peer) return;
  if (meeting->stage != Stage::telling) {
    meeting->stage = Stage::direct;
    return;
  }
  meeting->stage = Stage::greeting;
  const auto& [peer, name, address, is_local] = meeting->listener;
  const bool in_one_process = is_local && meeting->greeter.is_local;
  send_(meeting->greeter.peer, Introduce{ticket, name, true, in_one_process ? "" : address});
}

void NodeRoutes::parted(Peer from, const Parted& parted) {
  if (Meeting* meeting = find(from, parted.ticket)) end(*meeting, parted.reason);
}

void NodeRoutes::lost(Peer peer, const std::string& reason) {
  std::vector<Route> affected;
  for (const auto& [ticket, pair] : tickets_) {
    if (pair.first == peer || pair.second == peer) affected.push_back(ticket);
  }
  for (const Route ticket : affected) end(*find(peer, ticket), reason);
}

NodeRoutes::Meeting* NodeRoutes::find(Peer from, Route ticket) {
  const auto entry = tickets_.find(ticket);
  if (entry == tickets_.end() || (from != entry->second.first && from != entry->second.second)) {
    return nullptr;
  }
  return &meetings_.at(entry->second);
}

void NodeRoutes::end(Meeting& meeting, const std::string& reason) {
  for (const Peer peer : {meeting.listener.peer, meeting.greeter.peer}) {
    send_(peer, Parted{meeting.ticket, reason});
  }
  const Pair pair = tickets_.extract(meeting.ticket).mapped();
  if (meeting.stage == Stage::direct) {
    meetings_.erase(pair);  // They met once, so the next move tries again.
    return;
  }
  meeting.stage = Stage::relayed;
  detail::log(LogLevel::info, fmt::format("relaying between {} and {}: {}", meeting.greeter.name,
                                          meeting.listener.name, reason));
}

}  // namespace weft::actors
