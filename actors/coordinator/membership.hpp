#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "actors/coordinator/scheduler.hpp"

namespace weft::actors {

using Peers = std::map<std::string, Peer>;

/// The sites that a federation has known: how each is reached, which of them a round samples, and
/// which of its own states each must go on from and keep.
class Membership {
 public:
  /// By site, StateVersion::basis.
  using Bases = std::map<std::string, std::int64_t>;

  /// If it is `open`, any site may come later. Otherwise only these may return.
  Membership(const Peers& sites, bool open);

  bool is_open() const { return open_; }
  /// Takes note of who is connected now.
  void refresh(const Peers& living);
  std::int64_t known() const { return std::ssize(members_); }
  std::int64_t living() const;
  /// Those that a checkpoint names, and that have not connected since.
  Dropouts absent() const;

  /// `count` of the living sites, chosen by `key` and their names. The lost ones are in it too, so
  /// that the round names them.
  Cohort cohort(std::int64_t count, std::uint64_t key) const;
  /// An update that the site started on in `round` has become part of the model.
  void counted(const std::string& site, std::int64_t round);

  Bases bases() const;
  /// Goes on from a checkpoint, and pins it.
  void restore(std::int64_t round, const Bases& bases);
  /// The sites keep what a checkpoint of this round needs, until a later one is confirmed.
  void pin(std::int64_t round);
  void confirm(std::int64_t round);

 private:
  struct KnownSite {
    Peer peer = itself;  ///< Until it first connects.
    bool living = false;
    std::int64_t basis = 0;
  };

  bool open_;
  std::map<std::string, KnownSite> members_;
  std::map<std::int64_t, Bases> pins_;
};

}  // namespace weft::actors
