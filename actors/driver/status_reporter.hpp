#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/core/router.hpp"
#include "actors/driver/job_registry.hpp"
#include "actors/driver/node_registry.hpp"

namespace weft::actors {

/// Answers one observer (`weft status`) of a driver. On its first message it asks each connected
/// node what it publishes, which also shows whether the node responds.
class StatusReporter final : public Protocol {
 public:
  /// How long the nodes have to answer.
  static constexpr Duration answer_timeout{3000};

  /// Both registries must outlive the reporter. `own` holds the driver's own part of the status.
  StatusReporter(Conversation conversation, Status own, const NodeRegistry& node_registry,
                 const JobRegistry& job_registry, std::shared_ptr<Connection> observer);

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override { finish(out); }
  Time next_deadline() const override { return deadline_; }

 private:
  void ask(Outbox& out);
  void finish(Outbox& out);

  Conversation conversation_;
  const NodeRegistry& node_registry_;
  const JobRegistry& job_registry_;
  std::shared_ptr<Connection> observer_;  ///< Null once it has been answered.
  Status status_;
  /// The nodes yet to answer, each with its index in `status_.sites`.
  std::map<Peer, std::size_t> awaited_;
  Time deadline_ = never;
};

}  // namespace weft::actors
