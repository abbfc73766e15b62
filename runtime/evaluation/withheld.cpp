// Sentences on what the sites withheld from an evaluation, and on which rows its metrics cover.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <weft/evaluation.hpp>

#include "runtime/evaluation/ranking.hpp"

namespace weft {
namespace {

using Sentences = std::vector<std::string>;

constexpr const char* ways_to_more_rows =
    "Fewer folds, a larger holdout or a lower min_rows at the sites would cover more.";

/// The scores of the binary labels, or of the predicted class, added up.
struct ScoreCoverage {
  explicit ScoreCoverage(const Evaluation& evaluation) {
    if (evaluation.classes > 2) {
      add(evaluation.confidence);
      return;
    }
    for (const Evaluation::Scores& scores : evaluation.scores) add(scores);
  }

  void add(const Evaluation::Scores& scores) {
    reported += scores.labels;
    binned += detail::binned_labels(scores);
    keeps_prevalence = keeps_prevalence && detail::keeps_prevalence(scores);
    has_outcomes = has_outcomes && !scores.outcomes.empty();
  }

  std::int64_t reported = 0;  ///< The labels of the sites that may send bins.
  std::int64_t binned = 0;    ///< Those of the sites and folds that have.
  bool keeps_prevalence = true;
  bool has_outcomes = true;  ///< Whether precision and F1 are exact, and need no bins.
};

/// Says which rows the metrics that come from bins cover.
std::string covered_text(const Evaluation& evaluation, std::int64_t binned) {
  const char* unit = evaluation.labels == evaluation.rows ? "rows" : "labels";
  if (evaluation.classes > 2) {
    return fmt::format("Calibration covers only {} of the {} {}", binned, evaluation.labels, unit);
  }
  return fmt::format(
      "The AUC, the curves and every other metric marked ~ cover only {} of the {} {}, while the "
      "loss, accuracy and Brier score cover all",
      binned, evaluation.labels, unit);
}

std::string small_class_text(const Evaluation& evaluation, const ScoreCoverage& coverage) {
  if (evaluation.classes > 2) {
    return fmt::format(
        "{}: a site sends no scores for a holdout or fold with too few wrong or too few right "
        "predictions. {}",
        coverage.keeps_prevalence ? covered_text(evaluation, coverage.binned)
                                  : "Calibration is not given",
        ways_to_more_rows);
  }
  constexpr const char* reason =
      "a site sends no scores for a holdout or fold with too few rows of one class";
  if (coverage.binned == 0) {
    return fmt::format("There is no AUC, curve or calibration: {}. {}", reason, ways_to_more_rows);
  }
  return fmt::format(
      "{}: {}. {}{}", covered_text(evaluation, coverage.binned), reason,
      coverage.keeps_prevalence
          ? ""
          : fmt::format("The covered rows have too much of the rare class, so PR AUC{} "
                        "and calibration would be biased, and are not given{}. ",
                        coverage.has_outcomes ? "" : ", precision, F1",
                        has_several_labels(evaluation) ? " for such a label" : ""),
      ways_to_more_rows);
}

/// For an evaluation in which at least one site sent neither a matrix nor bins.
std::string only_sums_text(const Evaluation& evaluation, const ScoreCoverage& coverage) {
  std::string reason = fmt::format(
      "Under secure aggregation, or if its owner demands it{}, a site sends no confusion matrix "
      "and no scores.",
      has_several_labels(evaluation) ? " or a label has too few rows" : "");
  if (coverage.reported == 0) {
    return fmt::format(
        "{} So there is no sensitivity, specificity, precision, F1, curve or calibration{}.",
        reason, evaluation.classes == 2 ? ", no pooled AUC, and no interval for a site's AUC" : "");
  }
  if (coverage.binned < coverage.reported) return reason;  // The next sentence has the count.
  return fmt::format("{} {}.", reason, covered_text(evaluation, coverage.binned));
}

void describe_classification(const Evaluation& evaluation, Sentences& notes) {
  const bool is_binary = evaluation.classes == 2;
  const ScoreCoverage coverage(evaluation);
  const bool has_probabilities = is_binary || evaluation.brier.weight > 0;
  if (has_probabilities && coverage.reported < evaluation.labels) {
    notes.push_back(only_sums_text(evaluation, coverage));
    if (coverage.reported == 0) return;
  }
  // A diverged model's scores are NaN, and so have no bins either.
  if (coverage.binned < coverage.reported && !std::isnan(evaluation.brier.value)) {
    notes.push_back(small_class_text(evaluation, coverage));
  }
  const auto lacks_outcomes = [](const Evaluation::Scores& scores) {
    return scores.outcomes.empty() && scores.labels > 0;
  };
  if (is_binary ? std::ranges::any_of(evaluation.scores, lacks_outcomes)
                : evaluation.confusion.empty()) {
    const bool is_estimated = find_estimate(estimates(evaluation), "sensitivity").has_value();
    notes.push_back(fmt::format(
        "{} withheld its confusion matrix, to protect a few rows or by its owner's rule, so {}.",
        evaluation.sites > 1 ? "At least one site" : "The site",
        is_estimated ? "sensitivity and specificity are estimated from binned scores"
                     : "sensitivity, specificity, precision and F1 are not given"));
  }
  const auto has_no_row = [](const std::vector<std::int64_t>& given) {
    return std::ranges::all_of(given, [](std::int64_t count) { return count == 0; });
  };
  if (const auto absent = std::ranges::count_if(evaluation.confusion, has_no_row);
      !is_binary && absent > 0) {
    notes.push_back(fmt::format(
        "No row has {} of the {} classes. Sensitivity and the AUCs are means over the others, "
        "while precision and F1 count such a class as 0 if the model predicts it.",
        absent, evaluation.confusion.size()));
  }
  if (!is_binary && !evaluation.scores.empty() && evaluation.scores[0].labels < evaluation.labels) {
    notes.push_back(fmt::format(
        "AUC and PR AUC cover only {} of the {} rows: with more than two classes, only a site "
        "with a min_rows of 1 sends each class's scores.",
        evaluation.scores[0].labels, evaluation.labels));
  }
}

}  // namespace

std::vector<std::string> withheld(const Evaluation& evaluation) {
  Sentences notes;
  if (evaluation.task == Task::survival && evaluation.concordance.weight == 0) {
    notes.emplace_back("There is no concordance index: no pair of rows can be compared.");
  }
  const std::size_t absent =
      std::ranges::count(evaluation.overlaps, 0, &Evaluation::Overlap::total);
  if (absent > 0) {
    notes.push_back(
        fmt::format("{} of the {} classes have no Dice score: no row has them, or too "
                    "few for a site to report them.",
                    absent, evaluation.overlaps.size()));
  }
  const bool has_too_many =
      std::cmp_greater(evaluation.classes, Evaluation::max_confusion_classes) ||
      evaluation.label_aucs.size() > Evaluation::max_scored_labels ||
      evaluation.mean_site_label_aucs.size() > Evaluation::max_scored_labels;
  if (evaluation.classes > 0 && evaluation.labels > 0 && !has_too_many) {
    describe_classification(evaluation, notes);
  }
  return notes;
}

}  // namespace weft
