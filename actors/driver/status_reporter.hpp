#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/core/router.hpp"
#include "actors/driver/job_registry.hpp"
#include "actors/driver/node_registry.hpp"

namespace weft::actors {

/// Answers one observer of a driver. At its first message it asks each living node what it
/// publishes, which also shows whether it is well.
class StatusReporter final : public Protocol {
 public:
  /// How long the nodes have to answer.
  static constexpr Duration patience{3000};

  /// The roster and the board must outlive it. `own` has what the driver says of itself.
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
  std::map<Peer, std::size_t> awaited_;  ///< Each with its position among the sites.
  Time deadline_ = never;
};

}  // namespace weft::actors
