#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/core/protocol.hpp"
#include "actors/driver/remote_host.hpp"

namespace weft::actors {

/// The actor that coordinates one distributed backward pass, and owns its conversation. On a Nudge
/// it sends each place its share of the graph. Once every place has staged its gradients (computed
/// them, but not yet accumulated them) or failed, it decides whether the pass commits.
///
/// A fault may be the first sign of a lost node: a node can stage and then die with a gradient in
/// flight, and the receiving node can notice before the driver does. So a fault is reported only
/// after a check that all nodes still answer.
class Backward final : public Protocol {
 public:
  struct Part {
    Contact node;
    Assignment assignment;
  };
  /// Called once: with the failure, or with nothing if the pass may commit.
  using Decide = std::function<void(std::optional<detail::Pass::Failure>)>;

  Backward(Conversation pass, std::vector<Part> parts, Time deadline, Decide decide);

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override;
  Time next_deadline() const override { return decide_ ? deadline_ : never; }
  void stop(const std::string& reason, Outbox& out) override;

 private:
  struct Participant {
    std::string name;
    /// Answers still due: one for each device, or one to the liveness check.
    std::size_t awaited = 0;
    std::optional<std::string> fault;
    std::optional<std::string> lost;
  };

  /// If any node reported a fault, checks that each node that is not lost still answers.
  void check_liveness(Outbox& out);
  void conclude(Outbox& out);

  Conversation pass_;
  std::vector<Part> parts_;
  Time deadline_;
  Decide decide_;
  std::map<Peer, Participant> participants_;
  std::size_t awaited_;
  bool liveness_checked_ = false;
};

}  // namespace weft::actors
