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

/// Whether `a` should listen, and `b` dial.
bool should_listen(const Contact& a, const Contact& b) {
  if (a.address.empty() || b.address.empty()) return b.address.empty();
  // The driver knows each node by an address that works from the driver's machine. For a node on
  // that machine, the address may work from nowhere else.
  if (a.is_on_drivers_machine != b.is_on_drivers_machine) return b.is_on_drivers_machine;
  // The later one dials, since the earlier one may still hold a dead link under the later's name.
  return a.has_joined && b.has_joined && a.peer < b.peer;
}

void warn_of_relay(const Contact& dialler, const Contact& listener, const std::string& reason) {
  detail::log(LogLevel::warning,
              fmt::format("relaying between {} and {}: {}", dialler.name, listener.name, reason));
}

}  // namespace

std::optional<Route> NodeRoutes::route(const Contact& a, const Contact& b) {
  if (a.peer == b.peer) return within_node;
  const auto [entry, is_new] = introductions_.try_emplace(std::minmax(a.peer, b.peer));
  Introduction& introduction = entry->second;
  if (is_new && ((a.is_local && b.is_local) || !a.address.empty() || !b.address.empty())) {
    const bool a_listens = should_listen(a, b);
    introduction = {.listener = a_listens ? a : b, .dialler = a_listens ? b : a};
    begin(introduction);
  } else if (is_new) {
    warn_of_relay(a, b,
                  "neither listens for other nodes at an address that the driver can pass on; give "
                  "one of them --listen");
  }
  if (introduction.stage == Stage::relayed) return via_driver;
  return introduction.stage == Stage::direct ? std::optional(introduction.ticket) : std::nullopt;
}

void NodeRoutes::give_up(const Contact& a, const Contact& b) {
  const std::string reason = "they did not meet in time";
  Introduction& introduction = introductions_.at(std::minmax(a.peer, b.peer));
  if (close(introduction, reason))
    warn_of_relay(introduction.dialler, introduction.listener, reason);
}

void NodeRoutes::introduced(Peer from, Route ticket) {
  Introduction* introduction = find(from, ticket);
  if (introduction == nullptr || from != introduction->listener.peer) return;
  if (introduction->stage != Stage::awaiting_listener) {
    introduction->stage = Stage::direct;
    return;
  }
  introduction->stage = Stage::awaiting_dialler;
  const Contact& listener = introduction->listener;
  const bool in_one_process = listener.is_local && introduction->dialler.is_local;
  send_(introduction->dialler.peer,
        Introduce{ticket, listener.name, true, in_one_process ? "" : listener.address});
}

void NodeRoutes::parted(Peer from, const Parted& parted) {
  Introduction* introduction = find(from, parted.ticket);
  if (introduction == nullptr || !close(*introduction, parted.reason)) return;
  const bool may_reverse = !introduction->is_reversed && !introduction->dialler.address.empty();
  if (!may_reverse || !parted.reason.ends_with(not_a_listed_peer)) {
    return warn_of_relay(introduction->dialler, introduction->listener, parted.reason);
  }
  std::swap(introduction->listener, introduction->dialler);
  introduction->is_reversed = true;
  begin(*introduction);
}

void NodeRoutes::lost(Peer peer, const std::string& reason) {
  std::vector<Route> affected;
  for (const auto& [ticket, pair] : tickets_) {
    if (pair.first == peer || pair.second == peer) affected.push_back(ticket);
  }
  for (const Route ticket : affected) close(*find(peer, ticket), reason);
}

NodeRoutes::Introduction* NodeRoutes::find(Peer from, Route ticket) {
  const auto entry = tickets_.find(ticket);
  if (entry == tickets_.end() || (from != entry->second.first && from != entry->second.second)) {
    return nullptr;
  }
  return &introductions_.at(entry->second);
}

void NodeRoutes::begin(Introduction& introduction) {
  introduction.ticket = new_ticket();
  introduction.stage = Stage::awaiting_listener;
  tickets_[introduction.ticket] =
      std::minmax(introduction.listener.peer, introduction.dialler.peer);
  send_(introduction.listener.peer, Introduce{introduction.ticket, introduction.dialler.name});
}

bool NodeRoutes::close(Introduction& introduction, const std::string& reason) {
  for (const Peer peer : {introduction.listener.peer, introduction.dialler.peer}) {
    send_(peer, Parted{introduction.ticket, reason});
  }
  const Pair pair = tickets_.extract(introduction.ticket).mapped();
  if (introduction.stage == Stage::direct) {
    introductions_.erase(pair);
    return false;
  }
  introduction.stage = Stage::relayed;
  return true;
}

}  // namespace weft::actors
