#pragma once

#include <memory>
#include <span>
#include <vector>
#include <weft/strategy.hpp>

#include "kernels/memory_pool.hpp"
#include "runtime/federated/method.hpp"

namespace weft::detail {

/// The coordinator's side of a federated method: holds the global model, and aggregates each
/// round's updates into the next model. It unpacks and validates what sites send, so that a
/// strategy sees only valid updates.
class Aggregation {
 public:
  Aggregation(Plan model, Method method, std::shared_ptr<Strategy> strategy,
              std::shared_ptr<const Compressor> compressor);

  const Plan& model() const { return model_; }
  /// The weights that training changes, and the strategy's state.
  Weights trained() const { return layout_.name(values_); }
  Weights state() const;
  /// The trained weights that the sites send updates for, in the round that has begun.
  std::vector<Array> shared() const { return shared_of(values_, weight_kinds_); }
  /// Restores the model and the strategy's state. Throws if the weights do not fit the model.
  void restore(const Weights& trained, const Weights& state);

  /// Starts a round. Returns the tensors to send to each site: the trained weights, and then any
  /// control variates.
  std::vector<Array> begin(std::int64_t round, std::int64_t sites);
  /// Adds one site's update to the round, with its weights unpacked from `sent`. If it throws,
  /// nothing has changed.
  void add(Strategy::Contribution update, std::span<const Array> sent);
  /// Ends the round and replaces the model. Returns the 2-norm of the change to the parameters.
  /// Throws, and keeps the old model, if the strategy fails or its result is not finite.
  double finish();
  /// Clears the strategy's state, as if no round had run.
  void forget_state() { strategy_->state.clear(); }
  /// Undoes a round that has begun, also after finish() has thrown.
  void abandon();

 private:
  std::vector<Array> unpack(std::span<const Array> sent) const;

  /// Each round needs blocks of the sizes of the last.
  std::shared_ptr<const void> large_blocks_ = kernels::cpu_pool().keep_large_blocks();
  Plan model_;
  Method method_;
  WeightLayout layout_;
  std::vector<WeightKind> weight_kinds_;  ///< In the round that began last.
  std::shared_ptr<Strategy> strategy_;
  std::shared_ptr<const Compressor> compressor_;
  std::vector<Array> values_;

  Weights state_before_;
  Weights counters_;  ///< Each integer buffer's maximum over this round's updates.
};

}  // namespace weft::detail
