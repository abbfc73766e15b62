#include "runtime/evaluation/check_evaluation.hpp"

#include <fmt/core.h>

#include <cmath>

#include "runtime/base/range_checks.hpp"

namespace weft::detail {
namespace {

void check_metric(std::optional<double> metric, double most = HUGE_VAL) {
  if (metric && (*metric < 0 || *metric > most)) {
    throw Error(fmt::format("a metric of {} is not between 0 and {}", *metric, most));
  }
}

std::int64_t check_tally(std::int64_t count, std::int64_t most, std::string_view what) {
  if (count >= 0 && count <= most) return count;
  throw Error(fmt::format("{} {} is not between 0 and {}", count, what, most));
}

void check_length(std::size_t length, std::size_t most, std::string_view what) {
  if (length > most) throw Error(fmt::format("it has {} {}, of at most {}", length, what, most));
}

/// `most` is the greatest value that the ratio can have.
void check_ratio(const Evaluation::Ratio& ratio, std::int64_t rows, double most = HUGE_VAL) {
  check_tally(ratio.units, rows, "units");
  not_negative(ratio.weight, "a metric's denominator");
  if ((ratio.units == 0) != (ratio.weight == 0))
    throw Error("a metric needs units and a denominator");
  not_negative(ratio.weight_squares, "a sum of squares");
  for (const double sum : {ratio.value, ratio.value_squares, ratio.products}) check_metric(sum);
  if (ratio.weight > 0) check_metric(ratio.value / ratio.weight, most * (1 + 1e-9));
}

/// `left` is how many labels the evaluation has beside those that were checked before.
void check_scores(const Evaluation::Scores& scores, std::int64_t& left) {
  left -= check_tally(scores.labels, left, "scored labels");
  std::int64_t unbinned = scores.labels;
  for (const auto* bins : {&scores.negatives, &scores.positives}) {
    for (const auto& [count, mean, deviation] : *bins) {
      unbinned -= check_tally(count, unbinned, "labels in a bin");
      if (count > 0 && std::abs(mean) <= 2 * max_binned_score && deviation >= 0 &&
          deviation <= 2 * max_binned_score) {
        continue;
      }
      throw Error("a bin of scores needs labels, a finite mean and a finite deviation");
    }
  }
  check_metric(scores.pr_auc, 1);
  check_metric(scores.auc_variance, 1);
  if (scores.outcomes.empty()) return;
  std::int64_t uncounted = scores.labels;
  for (const std::int64_t count : scores.outcomes) {
    uncounted -= check_tally(count, uncounted, "outcomes");
  }
  if (scores.outcomes.size() != 4 || uncounted != 0) {
    throw Error("a label's outcomes must be four counts that add up to its labels");
  }
}

void check_matrices(const Evaluation& evaluation, std::int64_t max_count) {
  check_length(evaluation.confusion.size(), Evaluation::max_confusion_classes, "classes");
  std::int64_t left = max_count;
  for (const auto& row : evaluation.confusion) {
    if (row.size() != evaluation.confusion.size()) throw Error("a confusion matrix is not square");
    for (const std::int64_t count : row) left -= check_tally(count, left, "labels");
  }
  check_length(evaluation.overlaps.size(), Evaluation::max_segmentation_classes, "classes");
  for (const auto& [both, total] : evaluation.overlaps) {
    if (2 * check_tally(both, max_count, "pixels") > check_tally(total, max_count, "pixels")) {
      throw Error("a class's overlap must be at most half of its predicted and labelled pixels");
    }
  }
  check_length(evaluation.class_overlaps.size(), evaluation.overlaps.size(), "Dice scores");
}

}  // namespace

void check_evaluation(const Evaluation& evaluation, std::int64_t max_count) {
  const std::int64_t rows = check_tally(evaluation.rows, max_count, "rows");
  std::int64_t left = check_tally(evaluation.labels, max_count, "labels");
  check_tally(evaluation.classes, max_count, "classes");
  check_tally(evaluation.sites, max_site_count, "sites");
  if (evaluation.task > Task::survival) throw Error("the task is unknown");
  not_negative(evaluation.loss_weight, "the loss's denominator");
  for (const auto& share : {evaluation.accuracy, evaluation.auc, evaluation.mean_site_auc}) {
    check_metric(share, 1);
  }
  check_metric(evaluation.rmse);
  check_metric(evaluation.mae);
  for (const double auc : evaluation.label_aucs) check_metric(auc, 1);
  for (const double auc : evaluation.mean_site_label_aucs) check_metric(auc, 1);
  check_matrices(evaluation, max_count);

  check_length(evaluation.scores.size(), Evaluation::max_scored_labels, "labels with scores");
  for (const Evaluation::Scores& scores : evaluation.scores) {
    check_scores(scores, left);
    if (evaluation.classes > 2) left = evaluation.labels;  // Each class's scores have every label.
  }
  check_scores(evaluation.confidence, left);
  check_ratio(evaluation.correct, rows, 1);
  check_ratio(evaluation.brier, rows, 2);
  check_ratio(evaluation.concordance, rows, 1);
  for (const Evaluation::Ratio& dice : evaluation.class_overlaps) check_ratio(dice, rows, 1);
  check_length(evaluation.label_errors.size(), Evaluation::max_scored_labels, "labels with errors");
  const auto check_errors = [&](const Evaluation::Errors& errors) {
    check_ratio(errors.squared, rows);
    check_ratio(errors.absolute, rows);
  };
  check_errors(evaluation.errors);
  for (const Evaluation::Errors& errors : evaluation.label_errors) check_errors(errors);
}

}  // namespace weft::detail
