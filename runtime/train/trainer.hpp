#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>
#include <weft/row_source.hpp>
#include <weft/training.hpp>

#include "runtime/ir/array.hpp"
#include "runtime/train/min_rows.hpp"

namespace weft::detail {

/// What a federated method adds to each step of the parameters that sites share.
struct GradientCorrection {
  /// Times the distance from the round's start, it is added to the gradient before clipping.
  double proximal = 0;
  /// Whether run() is given a drift for each. Times the learning rate, it is taken from the
  /// parameter after the optimiser's step, so that no momentum multiplies it.
  bool drifts = false;
  std::set<std::string> exempt;  ///< The parameters that are not shared.
};

/// A training config made ready to run: differentiated and laid out once for each batch size.
/// One thread may use it at a time. The frozen weights are those of the config's plan. The others
/// come and go as CPU arrays, in the order of their names.
class Trainer {
 public:
  struct Result {
    std::vector<Array> weights;
    std::int64_t samples = 0;
    double loss = 0;
    double rate_sum = 0;            ///< The learning rates of its steps, added up.
    std::optional<double> epsilon;  ///< Under differential privacy: of the job, up to this round.
    bool lost_controls = false;     ///< The site had to start its control variates afresh.
    double loss_weight = 0;         ///< The denominator of `loss`.
  };
  /// Called after each step. It may throw, to stop the round.
  using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

  /// Checks the config.
  Trainer(TrainingConfig config, std::shared_ptr<kernels::Backend> backend,
          GradientCorrection correction = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  const TrainingConfig& config() const;

  /// One round. With no rows, the weights come back as they were. Checks rows and weights first.
  /// The loss and its denominator are 0 if it is of fewer rows than `minimum`.
  Result run(const RowSource& rows, std::vector<Array> weights, const Round& round,
             const std::string& site, const Progress& progress = {},
             std::span<const Array> drifts = {}, const Minimum& minimum = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Throws unless the rows have the shapes and types that a model and its loss can take.
void check_fit(const Plan& model, const Plan& loss, const Dataset& rows);

}  // namespace weft::detail
