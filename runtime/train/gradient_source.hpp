// The part of training that differs with and without differential privacy.

#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/row_source.hpp>

#include "runtime/privacy/ledger.hpp"
#include "runtime/train/batch_loader.hpp"
#include "runtime/train/feed.hpp"
#include "runtime/train/min_rows.hpp"
#include "runtime/train/step_runner.hpp"

namespace weft::detail {

/// All that a round of local training takes, besides the rows and the weights.
struct RoundSettings {
  Round round;
  std::string site = "home";
  /// Called after each step. It may throw, to stop the round.
  std::function<void(std::int64_t done, std::int64_t total)> progress;
  std::span<const Array> drifts;  ///< SCAFFOLD's drifts, if GradientCorrection::drifts is set.
  MinRows minimum;                ///< The fewest rows for which the loss is reported.
  Spending spending;              ///< Under differential privacy: the noise, sample rate and steps.
};

struct TrainingResult {
  std::vector<Array> weights;
  std::int64_t samples = 0;
  double loss = 0;
  double rate_sum = 0;            ///< The sum of the learning rates of the round's steps.
  std::optional<double> epsilon;  ///< Under differential privacy: the job's total so far.
  bool lost_controls = false;     ///< The site had to start its control variates afresh.
  double loss_weight = 0;         ///< The denominator of `loss`.
  Weights optimizer_state;        ///< After the round, if Trainer::run was given one.
};

/// Chooses the rows of each step, and computes their gradients. The Trainer does the rest.
class GradientSource {
 public:
  /// The Trainer's state during one round. The round has at least one row.
  struct ActiveRound {
    const RowSource& rows;
    const Feed& feed;
    const RoundSettings& settings;
    StepRunner& runner;
    TrainingResult& result;
    std::span<const Array>
        weights;  ///< The round starts from these. Only begin_round() may read them.
    Contributors contributors{settings.minimum};  ///< The rows that contribute to the loss.
    BatchLoader loader{rows};
  };

  struct RoundLayout {
    std::int64_t steps = 0;
    std::vector<Spec> totals;  ///< The specs of TrainingState::totals.
  };

  /// The StepRunner `kind` of the steps that update the parameters. A source may also run steps of
  /// other kinds.
  static constexpr int update_step = 0;

  virtual ~GradientSource() = default;

  virtual RoundLayout begin_round(ActiveRound& round) = 0;
  /// Returns RecordedStep::fresh for step number `step`, counted from 0. Adds the step's rows to
  /// the result's samples.
  virtual std::vector<Array> next_inputs(ActiveRound& round, std::int64_t step) = 0;
  /// Records the ops that compute the gradients, and the new buffers and totals, from those inputs.
  virtual ParameterGradients record_gradients(const ActiveRound& round,
                                              RecordedStep& step) const = 0;
  /// Reads the totals at the end of the round, for the result or the log.
  virtual void end_round(ActiveRound& round) = 0;
};

}  // namespace weft::detail
