#pragma once

// The metrics that depend on the order of a label's scores, from exact scores or from bins.

#include <array>
#include <optional>
#include <vector>
#include <weft/evaluation.hpp>

namespace weft::detail {

/// The labels that have one score. From bins, the counts need not be whole.
struct ScoreStep {
  double score = 0;
  double negatives = 0;
  double positives = 0;
};
/// From the highest score to the lowest, with each score once.
using ScoreSteps = std::vector<ScoreStep>;

/// Sorts the steps, and merges those with equal scores. No score may be NaN.
ScoreSteps sorted_steps(ScoreSteps steps);
/// Stands each bin's labels in by evenly spaced scores with the bin's mean and deviation. So bins
/// need no common edges, and may overlap.
ScoreSteps steps_of(const Evaluation::Scores& scores);

struct Ranking {
  double negatives = 0;
  double positives = 0;
  double auc = 0;           ///< The chance that a positive outscores a negative. A tie counts half.
  double auc_variance = 0;  ///< DeLong's. 0 if a class has one label.
  double pr_auc = 0;        ///< The average precision.
};

/// None unless there are labels of both classes.
std::optional<Ranking> ranking_of(const ScoreSteps& steps);

/// How many labels these bins hold.
std::int64_t binned_labels(const std::vector<Evaluation::Bin>& bins);
std::int64_t binned_labels(const Evaluation::Scores& scores);
/// Whether the bins of one of the evaluation's labels lack some rows, or are wide enough to move a
/// metric in its third decimal.
bool is_coarse(const Evaluation& evaluation, const Evaluation::Scores& scores);

/// Whether the bins have about the same share of positives as all the rows. A site or fold sends no
/// bins if a class is small, so those that do send bins have more than their share of a rare class.
bool keeps_prevalence(const Evaluation::Scores& scores);

/// The logits of 0.1, 0.2 and so on, which divide the points of a calibration curve. A logit that
/// equals one belongs below it.
const std::array<double, 9>& calibration_edges();
/// Empty unless keeps_prevalence().
std::vector<CalibrationPoint> calibration_of(const Evaluation::Scores& scores);

}  // namespace weft::detail
