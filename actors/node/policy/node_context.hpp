#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/node/policy/audit_log.hpp"
#include "actors/node/policy/quota.hpp"
#include "actors/node/policy/site_catalog.hpp"

namespace weft::actors {

/// The state that all parts of a tensor store share: the catalog, the limits, the audit log, and
/// the connected peers with their quotas.
class NodeContext {
 public:
  /// The most refusals that are recorded for one connection, so that a driver cannot fill the disk.
  static constexpr int max_refusals = 1000;

  NodeContext(const SiteConfig& config, std::shared_ptr<const SharedCatalog> shared_catalog);

  const std::string& node() const { return node_; }
  const Limits& limits() const { return limits_; }
  /// A snapshot of the catalog. It changes only when refresh_catalog() picks up the owner's
  /// changes.
  const SiteCatalog& catalog() const { return *catalog_; }
  void refresh_catalog() { catalog_ = shared_catalog_->catalog(); }

  void joined(Peer peer, const Identity& identity);
  void lost(Peer peer);
  const Identity& identity(Peer peer) const { return peers_.at(peer).identity; }
  /// The driver's quota, which all connections with the same driver name share.
  Quota& quota(Peer driver) const { return *peers_.at(driver).quota; }

  /// As AuditLog::record.
  void record(Peer driver, const Event& event) const { audit_.record(identity(driver), event); }
  /// Logs that a job waits for the owner, and the commands that review, approve or reject it.
  void announce_request(Peer driver, const std::string& dataset, const std::string& id) const;
  /// Records a refusal, and does not throw if the audit log cannot be written. If the cause is a
  /// missing approval, pass `unapproved` and `plans`, which are written to unapproved.txt.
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
  GpuLimit gpu_limit_;
  std::shared_ptr<const SharedCatalog> shared_catalog_;
  std::shared_ptr<const SiteCatalog> catalog_;
  AuditLog audit_;
  std::map<Peer, PeerState> peers_;
  /// A quota outlives its driver while a worker still has something that is charged to it.
  std::map<std::string, std::weak_ptr<Quota>> quotas_;
};

}  // namespace weft::actors
