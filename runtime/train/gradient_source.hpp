// The part of training that differs with and without differential privacy.

#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/row_source.hpp>

#include "runtime/privacy/ledger.hpp"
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
  std::span<const Array> drifts;  ///< If the GradientCorrection has them.
  Minimum minimum;                ///< The loss is not reported if it is of fewer rows.
  Spending spending;              ///< Under differential privacy: the noise, sample rate and steps.
};

struct TrainingResult {
  std::vector<Array> weights;
  std::int64_t samples = 0;
  double loss = 0;
  double rate_sum = 0;            ///< The learning rates of its steps, added up.
  std::optional<double> epsilon;  ///< Under differential privacy: of the job, up to this round.
  bool lost_controls = false;     ///< The site had to start its control variates afresh.
  double loss_weight = 0;         ///< The denominator of `loss`.
};

/// Chooses the rows of each step, and makes gradients of them. The Trainer does the rest.
class GradientSource {
 public:
  /// What the Trainer keeps for the length of a round, which has at least one row.
  struct ActiveRound {
    const RowSource& rows;
    const Feed& feed;
    const RoundSettings& settings;
    StepRunner& runner;
    TrainingResult& result;
    Contributors contributors{settings.minimum};  ///< The rows behind the loss.
  };

  struct RoundLayout {
    std::int64_t steps = 0;
    std::vector<Spec> totals;  ///< Of TrainingState::totals.
  };

  /// The kind of the Trainer's own steps. A source may run others, of other kinds.
  static constexpr int update_step = 0;

  virtual ~GradientSource() = default;

  virtual RoundLayout begin_round(ActiveRound& round) = 0;
  /// The fresh inputs of a step, which counts from 0. Adds its rows to the result's samples.
  virtual std::vector<Array> next_inputs(ActiveRound& round, std::int64_t step) = 0;
  /// Records how those inputs become gradients, and new values of the buffers and the totals.
  virtual ParameterGradients record_gradients(const ActiveRound& round,
                                              RecordedStep& step) const = 0;
  /// Reads the totals.
  virtual void end_round(ActiveRound& round) = 0;
};

}  // namespace weft::detail
