#include "actors/job/launch/rank_server.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/text.hpp"

namespace weft::job {

RankServer::RankServer(actors::Socket listener, const std::string& secret, int size)
    : listener_(std::move(listener)), credentials_(secret, 0) {
  for (int rank = 1; rank < size; ++rank) all_.insert(actors::rank_name(rank));
  absent_ = all_;
}

void RankServer::serve(const actors::LaunchState& state) {
  accept();
  entries_.remove_if([&](Entry& entry) {
    try {
      entry.link.exchange();
      if (entry.rank.empty() && entry.link.peer()) admit(entry);
      if (!entry.rank.empty() && std::exchange(entry.told, state) != state) {
        entry.link.send(state);
        entry.link.exchange();
      }
      return false;
    } catch (const Error& error) {
      entry.link.say_goodbye(error.what());
      linked_.erase(entry.rank);
      if (!state.exit_status) report(entry, error.what());
      return true;
    }
  });
}

std::vector<int> RankServer::descriptors() const {
  std::vector<int> all{listener_.descriptor()};
  for (const Entry& entry : entries_) all.push_back(entry.link.descriptor());
  return all;
}

void RankServer::accept() {
  constexpr int most_at_once = 64;
  // Beyond the ranks' own connections. The oldest gives way, so idle ones cannot keep a rank out.
  constexpr std::size_t most_spare = 256;
  for (int count = 0; count < most_at_once; ++count) {
    std::optional<actors::Socket> socket = listener_.accept();
    if (!socket) return;
    if (entries_.size() == all_.size() + most_spare) {
      entries_.erase(std::ranges::find(entries_, std::string(), &Entry::rank));
    }
    entries_.push_back({{std::move(*socket), credentials_, actors::TlsSession::Side::accepted}});
  }
}

void RankServer::admit(Entry& entry) {
  const std::string& name = entry.link.peer()->name;
  if (!all_.contains(name)) {
    throw Error(fmt::format("{} is not among this launch's {} ranks", name, all_.size() + 1));
  }
  if (!linked_.insert(name).second) throw Error(fmt::format("there is already a {}", name));
  entry.rank = name;
  absent_.erase(name);
}

void RankServer::report(const Entry& entry, const std::string& cause) {
  constexpr std::size_t most_logged = 256;
  if (!entry.rank.empty()) {
    return detail::log(LogLevel::warning,
                       fmt::format("{} has left the launch: {}", entry.rank, cause));
  }
  const std::string line =
      fmt::format("the launch refused a connection from {}: {}", entry.link.ends().remote, cause);
  if (logged_.size() < most_logged && logged_.insert(line).second)
    detail::log(LogLevel::warning, line);
}

}  // namespace weft::job
