#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/core/protocol.hpp"
#include "actors/driver/remote_host.hpp"

namespace weft::actors {

/// The actor of one backward pass, which owns the pass's conversation. At a Nudge it hands each
/// place its share. It then tracks who has yet to stage, and decides once none has.
///
/// A fault may be the first sign of a death: a node can stage and die with a gradient in flight,
/// and its partner notice before the driver does. So a fault is blamed only after a roll call.
class Backward final : public Protocol {
 public:
  struct Part {
    Contact node;
    Assignment assignment;
  };
  /// Called once, with nothing if the pass may commit.
  using Decide = std::function<void(std::optional<detail::Pass::Failure>)>;

  Backward(Conversation pass, std::vector<Part> parts, Time deadline, Decide decide);

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override;
  Time next_deadline() const override { return decide_ ? deadline_ : never; }
  void stop(const std::string& reason, Outbox& out) override;

 private:
  struct Participant {
    std::string name;
    std::size_t awaited = 0;  ///< Answers: one from each of its devices, or one to the roll call.
    std::optional<std::string> fault;
    std::optional<std::string> lost;
  };

  /// After a fault, asks each node that is not lost for a sign of life.
  void call_the_roll(Outbox& out);
  void conclude(Outbox& out);

  Conversation pass_;
  std::vector<Part> parts_;
  Time deadline_;
  Decide decide_;
  std::map<Peer, Participant> participants_;
  std::size_t awaited_;
  bool roll_called_ = false;
};

}  // namespace weft::actors
