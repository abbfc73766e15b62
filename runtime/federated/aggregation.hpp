#pragma once

#include <memory>
#include <span>
#include <vector>
#include <weft/strategy.hpp>

#include "runtime/federated/method.hpp"

namespace weft::detail {

/// The coordinator's side of a method: the model, and the round that will replace it. It unpacks
/// and checks what sites send, so that a strategy sees only sound updates.
class Aggregation {
 public:
  Aggregation(Plan model, const Method& method, std::shared_ptr<Strategy> strategy,
              std::shared_ptr<const Compressor> compressor);

  const Plan& model() const { return model_; }
  /// The weights that training changes, and the strategy's state.
  Weights trained() const { return layout_.name(values_); }
  Weights state() const;
  /// The values of which the sites send updates.
  std::vector<Array> shared() const { return shared_of(values_, weight_kinds_); }
  /// Throws if the weights do not fit.
  void restore(const Weights& trained, const Weights& state);

  /// Gives the tensors that each site is sent: the trained weights, and then any controls.
  std::vector<Array> begin(std::int64_t round, std::int64_t sites);
  /// Fills in the update's weights from what the site sent. If it throws, nothing has changed.
  void add(Strategy::Contribution update, std::span<const Array> sent);
  /// Replaces the model, unless the strategy fails or gives one that is not finite. Returns the
  /// 2-norm of the change to the parameters.
  double finish();
  /// The strategy goes on as if no round had been.
  void forget_state() { strategy_->state.clear(); }
  /// Undoes a round that has begun, also after finish() has thrown.
  void abandon();

 private:
  std::vector<Array> unpack(std::span<const Array> sent) const;

  Plan model_;
  WeightLayout layout_;
  std::vector<WeightKind> weight_kinds_;
  bool controls_;
  bool sends_changes_;
  std::shared_ptr<Strategy> strategy_;
  std::shared_ptr<const Compressor> compressor_;
  std::vector<Array> values_;

  Weights state_before_;
  Weights counters_;  ///< The greatest so far.
};

}  // namespace weft::detail
