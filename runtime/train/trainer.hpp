// The training loop of one site in one round, with or without differential privacy.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/tensor/weight_layout.hpp"
#include "runtime/train/gradient_source.hpp"

namespace weft::detail {

/// A training config, made ready to run many rounds. The frozen weights are those of the config's
/// plan. The others come and go as CPU arrays, in the order of their names. One thread may use it
/// at a time.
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

  /// One round. With no rows, the weights come back as they were. Checks rows and weights first.
  TrainingResult run(const RowSource& rows, std::vector<Array> weights,
                     const RoundSettings& settings = {});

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
