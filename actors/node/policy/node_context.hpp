#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/node/policy/audit_log.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/policy/site_catalog.hpp"

namespace weft::actors {

/// What all the parts of a store share: the owner's decisions, and who is there.
class Premises {
 public:
  /// So many refusals of one connection are recorded, lest a driver fill the disk with them.
  static constexpr int max_refusals = 1000;

  Premises(const SiteConfig& config, std::shared_ptr<const Stock> stock);

  const std::string& node() const { return node_; }
  const Limits& limits() const { return limits_; }
  /// It stays as it is until restock(), which takes up what the owner has changed.
  const Shelf& shelf() const { return *shelf_; }
  void restock() { shelf_ = stock_->shelf(); }

  void joined(Peer peer, const Identity& identity);
  void lost(Peer peer);
  const Identity& identity(Peer peer) const { return visitors_.at(peer).identity; }
  /// All the connections of one name share it.
  Quota& quota(Peer driver) const { return *visitors_.at(driver).quota; }

  /// As Audit::record.
  void record(Peer driver, const Event& event) const { audit_.record(identity(driver), event); }
  /// Logs that a job waits for the owner, and what to type.
  void announce_request(Peer driver, const std::string& dataset, const std::string& id) const;
  /// Records a refusal, which stands whether or not that works. If it is for want of approval, the
  /// owner is also shown the proposal and its plans.
  void refused(Peer driver, Event event, const Proposal* unapproved = nullptr,
               const std::vector<Plan>& plans = {});

 private:
  struct Visitor {
    Identity identity;
    std::shared_ptr<Quota> quota;
    int refusals = 0;
    std::string last_reason;
  };

  std::string node_;
  std::string config_file_;
  Limits limits_;
  std::shared_ptr<const Stock> stock_;
  std::shared_ptr<const Shelf> shelf_;
  Audit audit_;
  std::map<Peer, Visitor> visitors_;
  /// A quota outlives its driver while a worker still has something that is charged to it.
  std::map<std::string, std::weak_ptr<Quota>> quotas_;
};

}  // namespace weft::actors
