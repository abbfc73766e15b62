#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "actors/coordinator/scheduler.hpp"

namespace weft::actors {

using Peers = std::map<std::string, Peer>;

/// All sites that a federation has seen: how to reach each, which of them a round samples, and
/// which versions of its local state each site must continue from and keep.
class Membership {
 public:
  /// For each site, the round of its last update that counted (StateVersion::basis).
  using Bases = std::map<std::string, std::int64_t>;

  /// If `open`, any site may join later. Otherwise only `sites` may reconnect.
  Membership(const Peers& sites, bool open);

  bool is_open() const { return open_; }
  /// Records which sites are connected.
  void refresh(const Peers& living);
  std::int64_t known() const { return std::ssize(members_); }
  std::int64_t living() const;
  /// The sites that a checkpoint names, and that have not connected since the resume.
  Dropouts absent() const;

  /// Samples `count` of the connected sites, by `key` and their names. Lost sites are included too,
  /// so that the round reports them as dropped.
  Cohort cohort(std::int64_t count, std::uint64_t key) const;
  /// Records that the update which the site began in `round` has become part of the model.
  void counted(const std::string& site, std::int64_t round);

  Bases bases() const;
  /// Restores the bases from the checkpoint of `round`, and pins that round.
  void restore(std::int64_t round, const Bases& bases);
  /// Makes the sites keep the state that a checkpoint of `round` needs, until a later checkpoint is
  /// confirmed.
  void pin(std::int64_t round);
  /// Unpins all rounds before `round`.
  void confirm(std::int64_t round);

 private:
  struct KnownSite {
    Peer peer = itself;  ///< `itself` until the site first connects.
    bool living = false;
    std::int64_t basis = 0;
  };

  bool open_;
  std::map<std::string, KnownSite> members_;
  std::map<std::int64_t, Bases> pins_;
};

}  // namespace weft::actors
