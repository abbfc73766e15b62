#pragma once

#include <string>
#include <utility>
#include <vector>

#include "actors/core/protocol.hpp"
#include "actors/node/serving/served_models.hpp"

namespace weft::actors {

/// A node's autograd engine. It turns each share of a backward pass into steps for the stream that
/// holds its values, and it alone knows the inside of the served models. It hears only from the
/// store, and belongs on the compute lane.
class AutogradEngine final : public Protocol {
 public:
  AutogradEngine(std::string node, ServedModels models)
      : node_(std::move(node)), models_(std::move(models)) {}

  void receive(Envelope envelope, Outbox& out) override;
  void tick(Outbox& out) override { models_.save(out.now()); }
  Time next_deadline() const override { return models_.save_due(); }
  void stop(const std::string& /*reason*/, Outbox& out) override { models_.save(out.now()); }

 private:
  /// Whatever the share says, these answer each of the assignment's edges once, and end in Confirm.
  std::vector<Step> expand(const Differentiate& request);
  Computed serve(Envelope& envelope, Time now);

  std::string node_;
  ServedModels models_;
  /// For the values within a pass. Drivers number theirs from below.
  Id next_id_ = Id{1} << 63;
};

}  // namespace weft::actors
