#include "runtime/train/score_bins.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "runtime/evaluation/check_evaluation.hpp"
#include "runtime/evaluation/ranking.hpp"

namespace weft::detail {
namespace {

double rounded_to(double value, double step) {
  return std::round(value / step) * step;
}

/// A sum over a few rows, given to the last bit, can be solved for its terms. So each bin is
/// rounded to between a 64th and a 128th of the deviation of all the scores. A bin of equal scores
/// stays as it is, so that it still ties with the same score at another site.
void round_bins(Evaluation::Scores& scores) {
  const auto count = static_cast<double>(binned_labels(scores));
  double mean = 0;
  double variance = 0;
  for (const auto* bins : {&scores.negatives, &scores.positives}) {
    for (const Evaluation::Bin& bin : *bins)
      mean += static_cast<double>(bin.count) * bin.mean / count;
  }
  for (const auto* bins : {&scores.negatives, &scores.positives}) {
    for (const Evaluation::Bin& bin : *bins) {
      variance += static_cast<double>(bin.count) / count *
                  (std::pow(bin.mean - mean, 2) + std::pow(bin.deviation, 2));
    }
  }
  if (!(variance > 0)) return;
  const double step = std::ldexp(1, std::ilogb(std::sqrt(variance)) - 6);
  for (auto* bins : {&scores.negatives, &scores.positives}) {
    for (Evaluation::Bin& bin : *bins) {
      if (bin.deviation == 0) continue;
      bin.mean = rounded_to(bin.mean, step);
      bin.deviation = std::max(rounded_to(bin.deviation, step), step / 2);
    }
  }
}

}  // namespace

ScoreCollector::ScoreCollector(const MinRows& minimum)
    : minimum_(minimum),
      by_outcome_(4, Contributors(minimum)),
      by_class_(2, Contributors(minimum)),
      all_(minimum),
      units_(minimum.groups) {}

void ScoreCollector::add(double logit, bool positive, std::int64_t row) {
  const std::size_t label = positive ? 1 : 0;
  const std::size_t outcome = 2 * label + (logit > 0 ? 1 : 0);
  has_nan_ = has_nan_ || std::isnan(logit);
  classes_.at(label).push_back({std::clamp(logit, -max_binned_score, max_binned_score), row});
  ++outcomes_.at(outcome);
  by_outcome_[outcome].add(row);
  by_class_[label].add(row);
  all_.add(row);
  units_.add(row, 0);
}

bool ScoreCollector::has_safe_outcomes() const {
  return std::ranges::all_of(by_outcome_, &Contributors::is_safe);
}

// `sorted` must have enough rows, or none.
void ScoreCollector::add_bins(std::span<const Scored> sorted, std::size_t least_labels,
                              std::vector<Evaluation::Bin>& bins) const {
  if (sorted.empty()) return;
  std::vector<std::size_t> ends{0};
  Contributors contributors(minimum_);
  for (std::size_t end = 1; end <= sorted.size(); ++end) {
    contributors.add(sorted[end - 1].row);
    const bool is_tie = end < sorted.size() && sorted[end].logit == sorted[end - 1].logit;
    if (is_tie || !contributors.enough() || end - ends.back() < least_labels) continue;
    ends.push_back(end);
    contributors = Contributors(minimum_);
  }
  // The last labels join the bin before them, unless they are enough for one of their own.
  if (ends.size() > 1 && !contributors.enough()) ends.pop_back();
  ends.push_back(sorted.size());

  for (std::size_t i = 1; i < ends.size(); ++i) {
    const std::span<const Scored> own = sorted.subspan(ends[i - 1], ends[i] - ends[i - 1]);
    const auto count = static_cast<double>(own.size());
    double offset = 0;  // From the first score, so that equal scores keep their exact value.
    double squares = 0;
    for (const Scored& label : own) offset += (label.logit - own[0].logit) / count;
    const double mean = own[0].logit + offset;
    for (const Scored& label : own) squares += (label.logit - mean) * (label.logit - mean);
    bins.push_back({std::ssize(own), mean, std::sqrt(squares / count)});
  }
}

// Where the outcomes leave too, the threshold must divide two bins. Otherwise the difference of an
// outcome and a sum of bins could be a few rows.
std::vector<Evaluation::Bin> ScoreCollector::bins_of(const Class& sorted, std::size_t most_bins,
                                                     bool with_outcomes) const {
  std::vector<double> cuts;
  if (with_outcomes) cuts = {0};
  if (minimum_.count <= 1) cuts.assign(calibration_edges().begin(), calibration_edges().end());
  cuts.push_back(HUGE_VAL);
  std::vector<Evaluation::Bin> bins;
  auto first = sorted.begin();
  for (const double cut : cuts) {
    const auto last = std::ranges::upper_bound(sorted, cut, {}, &Scored::logit);
    add_bins({first, last}, (sorted.size() + most_bins - 1) / most_bins, bins);
    first = last;
  }
  return bins;
}

ScoreCollector::Result ScoreCollector::finish(std::size_t most_bins, bool with_outcomes) {
  Result result{{.labels = std::ssize(classes_[0]) + std::ssize(classes_[1]),
                 .independent = is_independent(units_.result())},
                NAN};
  Evaluation::Scores& scores = result.scores;
  if (with_outcomes) scores.outcomes.assign(outcomes_.begin(), outcomes_.end());
  if (has_nan_) return result;
  for (Class& own : classes_) {
    std::ranges::sort(own, {},
                      [](const Scored& label) { return std::tie(label.logit, label.row); });
  }

  if (by_class_[0].enough() && by_class_[1].enough()) {
    ScoreSteps steps;
    steps.reserve(static_cast<std::size_t>(scores.labels));
    for (const Scored& label : classes_[0]) steps.push_back({label.logit, 1, 0});
    for (const Scored& label : classes_[1]) steps.push_back({label.logit, 0, 1});
    const Ranking exact = ranking_of(sorted_steps(std::move(steps))).value();
    result.auc = exact.auc;
    scores.pr_auc = exact.pr_auc;
    if (scores.independent) scores.auc_variance = exact.auc_variance;
  } else if (minimum_.count > 1) {
    // The other class's bins would give the small class's size, and would bias every pooled metric
    // if they left alone. A class with no row looks the same. Only the labels may decide this, so
    // that the pooled metrics of two models cover the same rows.
    return result;
  }
  scores.negatives = bins_of(classes_[0], most_bins, with_outcomes);
  scores.positives = bins_of(classes_[1], most_bins, with_outcomes);
  if (minimum_.count <= 1) return result;

  round_bins(scores);
  // To the last bit, these two would give away the order of the labels.
  if (scores.pr_auc) scores.pr_auc = std::round(*scores.pr_auc * 1e4) / 1e4;
  if (auto& variance = scores.auc_variance; variance && *variance > 0) {
    variance = rounded_to(*variance, std::ldexp(1, std::ilogb(*variance) - 6));
  }
  return result;
}

}  // namespace weft::detail
