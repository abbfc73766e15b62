#pragma once

#include <memory>
#include <string>

#include "actors/core/protocol.hpp"
#include "actors/node/jobs/installed_jobs.hpp"
#include "actors/node/remote_ops/streams.hpp"
#include "actors/node/stages/stages.hpp"

namespace weft::actors {

/// A node's front actor. It receives every message from peers, and decides what each peer may do.
/// It owns the published data and each driver's tensors, streams, jobs and stages, which it frees
/// when the driver is lost.
class TensorStore final : public Protocol {
 public:
  TensorStore(const SiteConfig& config, std::shared_ptr<const SharedCatalog> shared_catalog,
              std::shared_ptr<NodeCounters> counters, Streams::StartWorker start_worker,
              Stages::Start start_stage, TensorExchange::Dial dial,
              std::shared_ptr<const detail::Signer> signer);

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override;
  Time next_deadline() const override { return jobs_.next_deadline(); }
  void stop(const std::string& reason, Outbox& out) override;

 private:
  void from_within(Envelope& envelope, Outbox& out);
  void from_peer(Envelope& envelope, Outbox& out);
  void refuse(const Envelope& envelope, const std::string& reason, Outbox& out) const;

  NodeContext node_context_;
  InstalledJobs jobs_;
  Streams streams_;
  Stages stages_;
};

}  // namespace weft::actors
