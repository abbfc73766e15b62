#pragma once

#include <list>
#include <set>
#include <string>
#include <vector>

#include "actors/job/launch/control_link.hpp"

namespace weft::job {

/// Rank 0's end of the control links: it accepts the other ranks, and keeps them told of the state.
/// Nothing here waits.
class RankServer {
 public:
  RankServer(actors::Socket listener, const std::string& secret, int size);

  /// Accepts connections, and serves each link once. Call it at least every `poll_interval`.
  void serve(const actors::LaunchState& state);
  /// The sockets on which serve() has work when they are readable.
  std::vector<int> descriptors() const;

  /// Whether every rank has had a link at some time.
  bool have_all_come() const { return absent_.empty(); }
  bool has_ranks() const { return !linked_.empty(); }

 private:
  struct Entry {
    ControlLink link;
    std::string rank;  ///< Empty until it is admitted.
    std::optional<actors::LaunchState> told;
  };

  void accept();
  void admit(Entry& entry);
  void report(const Entry& entry, const std::string& cause);

  actors::Socket listener_;
  RankCredentials credentials_;
  std::list<Entry> entries_;  ///< The oldest first.
  // Names of ranks.
  std::set<std::string> all_;
  std::set<std::string> absent_;
  std::set<std::string> linked_;
  std::set<std::string> logged_;  ///< Refusals, each of which is logged once.
};

}  // namespace weft::job
