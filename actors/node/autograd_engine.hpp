#pragma once

#include <string>
#include <utility>
#include <vector>

#include "actors/core/protocol.hpp"
#include "actors/node/serving/served_models.hpp"

namespace weft::actors {

/// A node's autograd engine. It turns the node's share of a backward pass into steps for the stream
/// that holds the share's values. It also runs the served models, whose internals no other actor
/// sees. It receives messages only from the tensor store, and runs on the compute thread pool.
class AutogradEngine final : public Protocol {
 public:
  AutogradEngine(std::string node, ServedModels models)
      : node_(std::move(node)), models_(std::move(models)) {}

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override { models_.save(out.now()); }
  Time next_deadline() const override { return models_.save_due(); }
  void stop(const std::string& /*reason*/, Outbox& out) override { models_.save(out.now()); }

 private:
  /// The steps for a share of a backward pass. Even if the share is invalid, they have one Send or
  /// Receive for each edge of the assignment, and end in Confirm.
  std::vector<std::vector<Step>> expand(const Differentiate& request);
  Computed serve(Envelope& envelope, Time now);

  std::string node_;
  ServedModels models_;
  /// The next id for an intermediate value of a pass. Drivers count their ids up from the bottom of
  /// the range.
  Id next_id_ = Id{1} << 63;
};

}  // namespace weft::actors
