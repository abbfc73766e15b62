#include "runtime/train/metrics.hpp"

#include <algorithm>
#include <cmath>
#include <weft/ops.hpp>

#include "runtime/evaluation/combine.hpp"
#include "runtime/evaluation/ranking.hpp"

namespace weft::detail {
namespace {

/// The bins that each class of a label gets at most, and that all of a row's labels share.
constexpr std::size_t bins_per_class = 512;
constexpr std::size_t bins_per_row = 4096;

/// With more than two classes, the most rows times classes that get an AUC. Each takes 16 bytes.
constexpr std::size_t max_class_scores = std::size_t{1} << 24;
/// Beyond these odds a probability is 1 anyway, and an infinite logit would ruin its bin's mean.
constexpr double least_odds = 1e-16;

std::size_t bins_for_each_of(std::size_t labels) {
  return std::clamp<std::size_t>(bins_per_row / labels, 4, bins_per_class);
}

/// Returns the length and the stride of a binary task's label axis: the last axis of [batch,
/// labels] or [batch, time, labels], or the channels of an image.
std::pair<std::size_t, std::size_t> label_axis(const Shape& shape) {
  if (shape.rank() < 2) return {1, 1};
  const std::size_t axis = shape.rank() == 3 ? 2 : 1;
  std::int64_t stride = 1;
  for (std::size_t i = axis + 1; i < shape.rank(); ++i) stride *= std::int64_t{shape[i]};
  return {std::int64_t{shape[axis]}, stride};
}

}  // namespace

void MetricAccumulator::ErrorSums::add(std::int64_t row, double error) {
  squared.add(row, error * error);
  absolute.add(row, std::abs(error));
  contributors.add(row);
}

MetricAccumulator::MetricAccumulator(Task task, const MinRows& minimum)
    : task_(task),
      minimum_(minimum),
      overlaps_(minimum),
      correct_(minimum.groups),
      brier_(minimum.groups),
      confidence_(minimum),
      errors_(minimum) {}

void MetricAccumulator::add(const Tensor& output, const Tensor& labels,
                            std::span<const std::int64_t> rows, const std::vector<bool>& counted) {
  if (task_ == Task::classes) return add_classes(output, labels, rows, counted);
  if (task_ == Task::segmentation) return overlaps_.add(output, labels, rows, counted);
  if (task_ == Task::survival) return add_survival(output, labels);
  if (task_ == Task::other || output.numel() != labels.numel()) return;
  const std::vector<double> given = output.values<double>();
  const std::vector<double> wanted = labels.values<double>();
  const auto [width, stride] = label_axis(labels.shape());
  if (task_ == Task::binary) {
    resize_counters(2, width);
  } else if (labels.rank() == 2 && width > 1 && width <= Evaluation::max_scored_labels) {
    label_errors_.resize(std::max(label_errors_.size(), width), ErrorSums(minimum_));
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!counted[i]) continue;
    const std::int64_t row = rows[i * rows.size() / wanted.size()];
    const std::size_t label = i / stride % width;
    if (task_ == Task::binary) {
      const bool positive = wanted[i] > 0.5;
      correct_.add(row, (positive ? given[i] > 0 : given[i] <= 0) ? 1 : 0);
      add_logit(label, given[i], positive, row);
      add_to_confusion(positive ? 1 : 0, given[i] > 0 ? 1 : 0, row);
    } else {
      errors_.add(row, given[i] - wanted[i]);
      if (label < label_errors_.size()) label_errors_[label].add(row, given[i] - wanted[i]);
    }
  }
}

void MetricAccumulator::add_classes(const Tensor& output, const Tensor& labels,
                                    std::span<const std::int64_t> rows,
                                    const std::vector<bool>& counted) {
  if (labels.dtype() != DType::int64 || output.rank() != labels.rank() + 1) return;
  if (output.size(-1) == Dim(0)) return;
  const Tensor chosen = argmax(output, -1);
  if (chosen.shape() != labels.shape()) return;
  const std::vector<std::int64_t> given = chosen.values<std::int64_t>();
  const std::vector<std::int64_t> wanted = labels.values<std::int64_t>();
  const std::int64_t classes = output.size(-1);
  const bool has_probabilities = classes > 2 && wanted.size() == rows.size() &&
                                 std::cmp_less_equal(classes, Evaluation::max_confusion_classes);
  const std::vector<double> logits =
      classes == 2 || has_probabilities ? output.values<double>() : std::vector<double>();
  resize_counters(classes, 1);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!counted[i] || wanted[i] < 0 || wanted[i] >= classes) continue;
    const std::int64_t row = rows[i * rows.size() / wanted.size()];
    correct_.add(row, given[i] == wanted[i] ? 1 : 0);
    if (classes == 2) add_logit(0, logits[2 * i + 1] - logits[2 * i], wanted[i] == 1, row);
    if (has_probabilities) {
      add_probabilities(std::span(logits).subspan(i * classes, classes), wanted[i], given[i], row);
    }
    add_to_confusion(wanted[i], given[i], row);
  }
}

void MetricAccumulator::add_survival(const Tensor& output, const Tensor& labels) {
  if (labels.rank() != 2 || labels.size(1) != Dim(2) || output.numel() != labels.size(0)) return;
  const std::vector<double> risks = output.values<double>();
  const std::vector<double> wanted = labels.values<double>();
  for (std::size_t i = 0; i < risks.size(); ++i) {
    survival_.push_back({risks[i], wanted[2 * i], wanted[2 * i + 1] > 0.5});
  }
}

void MetricAccumulator::add_logit(std::size_t label, double logit, bool positive,
                                  std::int64_t row) {
  scores_[label].add(logit, positive, row);
  const double error = 1 / (1 + std::exp(positive ? logit : -logit));
  brier_.add(row, error * error);
}

void MetricAccumulator::add_probabilities(std::span<const double> logits, std::size_t label,
                                          std::size_t given, std::int64_t row) {
  // The odds of each other class against the predicted one.
  double others = 0;
  double squares = 1;
  for (std::size_t k = 0; k < logits.size(); ++k) {
    const double odds = k == given ? 0 : std::exp(logits[k] - logits[given]);
    others += odds;
    squares += odds * odds;
  }
  const double total = 1 + others;
  const double of_label = std::exp(logits[label] - logits[given]) / total;
  const double brier = squares / (total * total) - 2 * of_label + 1;
  brier_.add(row, brier < 0 ? 0 : brier);
  confidence_.add(-std::log(others + least_odds), label == given, row);
  // The sizes of the other classes would give that of a small one, which a site must withhold.
  if (minimum_.count <= 1) add_class_scores(logits, label, given, others, row);
}

void MetricAccumulator::add_class_scores(std::span<const double> logits, std::size_t label,
                                         std::size_t given, double others, std::int64_t row) {
  class_score_count_ += logits.size();
  if (class_score_count_ > max_class_scores) return class_scores_.clear();
  if (class_scores_.empty()) class_scores_.resize(logits.size(), ScoreCollector(minimum_));
  for (std::size_t k = 0; k < logits.size(); ++k) {
    const double gap = logits[k] - logits[given];
    const double rest = k == given ? others + least_odds : 1 + others - std::exp(gap);
    class_scores_.at(k).add(gap - std::log(rest), k == label, row);
  }
}

void MetricAccumulator::resize_counters(std::size_t classes, std::size_t labels) {
  classes_ = classes;
  if (classes == 2 && labels > scores_.size()) scores_.resize(labels, ScoreCollector(minimum_));
  if (classes > Evaluation::max_confusion_classes || !confusion_.empty()) return;
  confusion_.assign(classes, std::vector<std::int64_t>(classes));
  cells_.assign(classes * classes, Contributors(minimum_));
}

void MetricAccumulator::add_to_confusion(std::size_t label, std::size_t given, std::int64_t row) {
  if (confusion_.empty()) return;
  ++confusion_.at(label).at(given);
  cells_[label * confusion_.size() + given].add(row);
}

// The confusion matrix and the number of labels are sums over a row's labels. So if only some
// labels' counts left, a difference would give those of the others.
void MetricAccumulator::finish_scores(Evaluation& result) {
  if (!minimum_.hides_confusion && std::ranges::all_of(cells_, &Contributors::is_safe)) {
    result.confusion = confusion_;
  }
  if (classes_ > 2) {
    result.confidence = confidence_.finish(bins_per_class, false).scores;
    result.confidence.pr_auc = result.confidence.auc_variance = std::nullopt;
  }
  for (ScoreCollector& own : class_scores_) {
    result.scores.push_back(own.finish(bins_for_each_of(class_scores_.size()), false).scores);
  }
  const bool with_outcomes =
      !result.confusion.empty() && std::ranges::all_of(scores_, &ScoreCollector::has_safe_outcomes);
  const bool with_scores = scores_.size() <= Evaluation::max_scored_labels &&
                           std::ranges::all_of(scores_, &ScoreCollector::has_safe_total);
  std::vector<double> aucs;
  for (ScoreCollector& label : scores_) {
    auto [scores, auc] = label.finish(bins_for_each_of(scores_.size()), with_outcomes);
    aucs.push_back(auc);
    if (!with_scores) continue;
    if (!with_outcomes && binned_labels(scores) < scores.labels) result.confusion.clear();
    result.scores.push_back(std::move(scores));
  }
  summarize_aucs(std::move(aucs), result.auc, result.label_aucs);
}

void MetricAccumulator::finish_errors(Evaluation& result) const {
  result.errors = errors_.result();
  const auto& [squared, absolute] = result.errors;
  result.labels = static_cast<std::int64_t>(squared.weight);
  result.independent = is_independent(squared);
  if (result.labels == 0) return;
  result.rmse = std::sqrt(squared.value / squared.weight);
  result.mae = absolute.value / absolute.weight;
  const auto is_safe = [](const ErrorSums& label) { return label.contributors.is_safe(); };
  if (!std::ranges::all_of(label_errors_, is_safe)) return;
  for (const ErrorSums& label : label_errors_) result.label_errors.push_back(label.result());
}

Evaluation MetricAccumulator::result() {
  Evaluation result;
  if (task_ == Task::segmentation) {
    result = overlaps_.result();
  } else if (task_ == Task::regression) {
    finish_errors(result);
  } else if (task_ == Task::survival) {
    result.labels = std::ssize(survival_);
    result.concordance = concordance_of(survival_, minimum_.groups);
  } else {
    result.classes = static_cast<std::int64_t>(classes_);
    result.correct = correct_.result();
    result.brier = brier_.result();
    result.labels = static_cast<std::int64_t>(result.correct.weight);
    result.independent = is_independent(result.correct);
    if (result.labels > 0) result.accuracy = result.correct.value / result.correct.weight;
    finish_scores(result);
  }
  result.task = task_;
  return result;
}

}  // namespace weft::detail
