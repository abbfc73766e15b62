// The training loop of one site in one round, with or without differential privacy.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/tensor/weight_layout.hpp"
#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// Runs rounds of local training for one config. The frozen weights come from the config's plan.
/// The other weights are passed in and returned as CPU arrays, in the order of their names. One
/// thread may use a Trainer at a time.
class Trainer {
 public:
  /// Checks the config. With `dp_clip`, the norm that each example's gradient is clipped to, the
  /// steps are those of DP-SGD.
  Trainer(TrainingConfig config, std::shared_ptr<kernels::Backend> backend,
          GradientCorrection correction = {}, std::optional<double> dp_clip = {});
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  const TrainingConfig& config() const { return config_; }

  /// Throws unless a round could run on these rows.
  Feed check(const RowSource& rows) const;

  /// Runs one round, after checking the rows and the weights. With no rows, returns the weights
  /// unchanged.
  ///
  /// With `optimizer_state`, which is empty or an earlier result's, the optimiser continues from
  /// it, and the result has the next. Its tensors are named "mean/NAME" and so on, and
  /// "steps/NAME". Those of weights that this config does not train are passed on as they are.
  TrainingResult run(const RowSource& rows, std::vector<Array> weights,
                     const RoundSettings& settings = {},
                     std::optional<Weights> optimizer_state = {});

 private:
  TrainingConfig config_;
  GradientCorrection correction_;
  bool is_private_;
  std::shared_ptr<kernels::Backend> backend_;
  WeightLayout layout_;
  std::unique_ptr<GradientSource> source_;
  StepRunner runner_;
};

}  // namespace weft::detail
