#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/node/policy/audit_log.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/policy/site_catalog.hpp"

namespace weft::actors {

/// What all the parts of a store share: the owner's decisions, and who is there.
class NodeContext {
 public:
  /// So many refusals of one connection are recorded, lest a driver fill the disk with them.
  static constexpr int max_refusals = 1000;

  NodeContext(const SiteConfig& config, std::shared_ptr<const SharedCatalog> shared_catalog);

  const std::string& node() const { return node_; }
  const Limits& limits() const { return limits_; }
  /// It stays as it is until refresh_catalog(), which takes up what the owner has changed.
  const SiteCatalog& catalog() const { return *catalog_; }
  void refresh_catalog() { catalog_ = shared_catalog_->catalog(); }

  void joined(Peer peer, const Identity& identity);
  void lost(Peer peer);
  const Identity& identity(Peer peer) const { return peers_.at(peer).identity; }
  /// All the connections of one name share it.
  Quota& quota(Peer driver) const { return *peers_.at(driver).quota; }

  /// As AuditLog::record.
  void record(Peer driver, const Event& event) const { audit_.record(identity(driver), event); }
  /// Logs that a job waits for the owner, and what to type.
  void announce_request(Peer driver, const std::string& dataset, const std::string& id) const;
  /// Records a refusal, which stands whether or not that works. If it is for want of approval, the
  /// owner is also shown the proposal and its plans.
  void refused(Peer driver, Event event, const Proposal* unapproved = nullptr,
               const std::vector<Plan>& plans = {});

 private:
  struct PeerState {
    Identity identity;
    std::shared_ptr<Quota> quota;
    int refusals = 0;
    std::string last_reason;
  };

  std::string node_;
  std::string config_file_;
  Limits limits_;
  std::shared_ptr<const SharedCatalog> shared_catalog_;
  std::shared_ptr<const SiteCatalog> catalog_;
  AuditLog audit_;
  std::map<Peer, PeerState> peers_;
  /// A quota outlives its driver while a worker still has something that is charged to it.
  std::map<std::string, std::weak_ptr<Quota>> quotas_;
};

}  // namespace weft::actors
