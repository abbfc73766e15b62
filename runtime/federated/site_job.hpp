#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/federated/site_state_store.hpp"
#include "runtime/train/dp_sgd.hpp"
#include "runtime/train/trainer.hpp"

namespace weft::detail {

/// A site's side of a method: training, and what comes before and after it in a round.
///
/// A round's new state counts only once the coordinator names it as a later round's basis. So an
/// update that was lost on its way leaves no trace, and one that is redone counts once.
class SiteJob {
 public:
  /// Checks the config and the method. `site_states` must outlive this. With a ledger, the method
  /// must be private, and each round is charged before it begins.
  SiteJob(std::string site, TrainingConfig config, Method method,
          std::shared_ptr<kernels::Backend> backend, const Compressors& compressors,
          SiteStateStore& site_states, std::optional<Ledger> ledger = {});

  const TrainingConfig& config() const { return trainer_.config(); }
  /// Throws unless a round could run on these rows and, the first time, all the rounds ahead.
  void check(const RowSource& rows);

  /// `given` is what Aggregation::begin gives. The result's weights are what Aggregation::add
  /// takes or, under secure aggregation, one array of words that is yet to be masked. The job fills
  /// in the site, the drifts and the spending of `settings`.
  TrainingResult run(const RowSource& rows, std::vector<Array> given,
                     const StateVersion& state_version, RoundSettings settings);

  /// The model with these trained weights, except for the site's personal ones.
  Plan model(std::vector<Array> given, const StateVersion& state_version) const;

 private:
  /// What a private round costs.
  const Spending& spending(std::int64_t rows);
  TrainingResult train(const RowSource& rows, std::vector<Array> weights, RoundSettings settings);
  bool keeps_state() const;
  /// The site's state, whose personal weights it also puts among `weights`. None if it has none.
  std::optional<Weights> load(const StateVersion& state_version, std::vector<Array>& weights) const;
  /// Appends what travels of a parameter's change, and returns what the coordinator will make of
  /// it.
  Tensor send_change(std::size_t index, Tensor change, Weights& state,
                     std::vector<Array>& sent) const;

  std::string site_;
  Method method_;
  WeightLayout layout_;
  std::vector<WeightKind> weight_kinds_;
  std::shared_ptr<const Compressor> compressor_;
  SiteStateStore& site_states_;
  std::string key_;
  Trainer trainer_;
  std::optional<Ledger> ledger_;
  std::map<std::int64_t, Spending> spendings_;  ///< By the number of rows.
};

}  // namespace weft::detail
