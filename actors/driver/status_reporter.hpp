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
class Reporter final : public Protocol {
 public:
  /// How long the nodes have to answer.
  static constexpr Duration patience{3000};

  /// The roster and the board must outlive it. `own` has what the driver says of itself.
  Reporter(Conversation conversation, Status own, const NodeRoster& roster, const Board& board,
           std::shared_ptr<Connection> observer);

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override { finish(out); }
  Time next_deadline() const override { return deadline_; }

 private:
  void ask(Outbox& out);
  void finish(Outbox& out);

  Conversation conversation_;
  const NodeRoster& roster_;
  const Board& board_;
  std::shared_ptr<Connection> observer_;  ///< Null once it has been answered.
  Status status_;
  std::map<Peer, std::size_t> awaited_;  ///< Each with its position among the sites.
  Time deadline_ = never;
};

}  // namespace weft::actors
