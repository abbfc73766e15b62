#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/memory_pool.hpp"
#include "runtime/federated/site_state_store.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/trainer.hpp"

namespace weft::detail {

/// A site's side of a federated method: local training, and the work before and after it in each
/// round, such as loading state, compression and privacy accounting.
///
/// The state that a round produces is used only once the coordinator names it as a later round's
/// StateVersion::basis. So an update that was lost in transit has no effect, and a round that is
/// repeated counts once.
class SiteJob {
 public:
  /// Checks the config and the method. `site_states` must outlive this object. With a ledger, the
  /// method must use differential privacy, and each round is charged before it begins.
  SiteJob(std::string site, TrainingConfig config, Method method,
          std::shared_ptr<kernels::Backend> backend, const Compressors& compressors,
          SiteStateStore& site_states, std::optional<Ledger> ledger = {});

  const TrainingConfig& config() const { return config_; }
  /// Throws unless a round could run on these rows. The first call also checks that the privacy
  /// budget covers Method::rounds_ahead.
  void check(const RowSource& rows);
  /// As planned_gpu_bytes(), for a job on a GPU.
  std::size_t gpu_bytes(const RowSource& rows, const std::optional<RowSource>& held) const;

  /// Runs one round. `given` is what Aggregation::begin returns. The result's weights are what
  /// Aggregation::add takes or, under secure aggregation, one array of words that is yet to be
  /// masked. This function fills in the `site`, `drifts` and `spending` of `settings`.
  TrainingResult run(const RowSource& rows, std::vector<Array> given,
                     const StateVersion& state_version, RoundSettings settings);

  /// The model with these trained weights, except for the site's personal ones.
  Plan model(std::vector<Array> given, const StateVersion& state_version) const;

 private:
  /// The privacy cost of one round at a site with that many rows.
  const Spending& spending(std::int64_t rows);
  void make_trainer(TrainingConfig config);
  /// Trains with the round's fixed LoRA factors frozen, so that they get no gradient, no weight
  /// decay and no noise.
  TrainingResult train_unfixed(const RowSource& rows, std::vector<Array> weights,
                               const RoundSettings& settings,
                               std::optional<Weights> optimizer_state);
  TrainingResult train(const RowSource& rows, std::vector<Array> weights, RoundSettings settings,
                       std::optional<Weights> optimizer_state);
  bool keeps_state() const;
  /// Loads the site's saved state, if it has one, and copies its personal weights into `weights`.
  std::optional<Weights> load(const StateVersion& state_version, std::vector<Array>& weights) const;
  /// Appends a parameter's change to `sent`, compressed if the method says so. Returns the change
  /// as the coordinator will see it after decompression.
  Tensor send_change(std::size_t index, Tensor change, Weights& state,
                     std::vector<Array>& sent) const;

  /// Each round needs blocks of the sizes of the last.
  std::shared_ptr<const void> large_blocks_ = kernels::cpu_pool().keep_large_blocks();
  std::string site_;
  TrainingConfig config_;
  Method method_;
  std::shared_ptr<kernels::Backend> backend_;
  WeightLayout layout_;
  std::vector<WeightKind> weight_kinds_;  ///< In the round that began last.
  std::shared_ptr<const Compressor> compressor_;
  SiteStateStore& site_states_;
  std::string key_;
  std::optional<Trainer> trainer_;
  std::optional<Ledger> ledger_;
  std::map<std::int64_t, Spending> spendings_;  ///< By the number of rows.
};

}  // namespace weft::detail
