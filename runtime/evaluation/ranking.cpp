#include "runtime/evaluation/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/evaluation/intervals.hpp"

namespace weft::detail {
namespace {

/// Calls `visit(score, count)` for the scores that stand in for a bin's labels.
template <class Visit>
void spread_bin(const Evaluation::Bin& bin, const Visit& visit) {
  constexpr std::int64_t most = 16;
  const std::int64_t points = bin.deviation > 0 ? std::min(bin.count, most) : 1;
  const auto n = static_cast<double>(points);
  const double gap = points > 1 ? bin.deviation * std::sqrt(12 / (n * n - 1)) : 0;
  for (std::int64_t i = 0; i < points; ++i) {
    visit(bin.mean + gap * (static_cast<double>(i) - (n - 1) / 2),
          static_cast<double>(bin.count) / n);
  }
}

bool has_wide_bin(const std::vector<Evaluation::Bin>& bins) {
  const std::int64_t narrow = binned_labels(bins) / 256;
  return std::ranges::any_of(
      bins, [&](const Evaluation::Bin& bin) { return bin.deviation > 0 && bin.count > narrow; });
}

}  // namespace

ScoreSteps sorted_steps(ScoreSteps steps) {
  // Stable, so that fractional counts are added in the same order everywhere.
  std::ranges::stable_sort(steps, std::greater(), &ScoreStep::score);
  std::size_t kept = 0;
  for (const ScoreStep& step : steps) {
    if (kept > 0 && steps[kept - 1].score == step.score) {
      steps[kept - 1].negatives += step.negatives;
      steps[kept - 1].positives += step.positives;
    } else {
      steps[kept++] = step;
    }
  }
  steps.resize(kept);
  return steps;
}

ScoreSteps steps_of(const Evaluation::Scores& scores) {
  ScoreSteps steps;
  for (const Evaluation::Bin& bin : scores.negatives) {
    spread_bin(bin, [&](double score, double count) { steps.push_back({score, count, 0}); });
  }
  for (const Evaluation::Bin& bin : scores.positives) {
    spread_bin(bin, [&](double score, double count) { steps.push_back({score, 0, count}); });
  }
  return sorted_steps(std::move(steps));
}

std::optional<Ranking> ranking_of(const ScoreSteps& steps) {
  Ranking all;
  double wins = 0;
  for (const auto& [score, negatives, positives] : steps) {
    wins += negatives * (all.positives + positives / 2);
    all.negatives += negatives;
    all.positives += positives;
    if (positives > 0) all.pr_auc += positives * all.positives / (all.positives + all.negatives);
  }
  if (all.negatives == 0 || all.positives == 0) return {};
  all.auc = std::min(wins / (all.positives * all.negatives), 1.0);
  all.pr_auc = std::min(all.pr_auc / all.positives, 1.0);
  if (all.negatives < 1.5 || all.positives < 1.5) return all;

  ScoreStep above;
  for (const auto& [score, negatives, positives] : steps) {
    const double beaten = 1 - (above.negatives + negatives / 2) / all.negatives - all.auc;
    const double beating = (above.positives + positives / 2) / all.positives - all.auc;
    all.auc_variance += positives * beaten * beaten / (all.positives * (all.positives - 1)) +
                        negatives * beating * beating / (all.negatives * (all.negatives - 1));
    above.negatives += negatives;
    above.positives += positives;
  }
  return all;
}

std::int64_t binned_labels(const std::vector<Evaluation::Bin>& bins) {
  std::int64_t count = 0;
  for (const Evaluation::Bin& bin : bins) count += bin.count;
  return count;
}

std::int64_t binned_labels(const Evaluation::Scores& scores) {
  return binned_labels(scores.negatives) + binned_labels(scores.positives);
}

bool is_coarse(const Evaluation& evaluation, const Evaluation::Scores& scores) {
  std::int64_t reported = 0;
  for (const Evaluation::Scores& label : evaluation.scores) reported += label.labels;
  if (evaluation.classes > 2) reported = scores.labels;  // Each class's scores have every label.
  return reported < evaluation.labels || binned_labels(scores) < scores.labels ||
         has_wide_bin(scores.negatives) || has_wide_bin(scores.positives);
}

bool keeps_prevalence(const Evaluation::Scores& scores) {
  return scores.labels - binned_labels(scores) <= scores.labels / 20;
}

const std::array<double, 9>& calibration_edges() {
  static const std::array<double, 9> edges = [] {
    std::array<double, 9> logits{};
    for (std::size_t i = 0; i < logits.size(); ++i) {
      logits.at(i) = std::log(static_cast<double>(i + 1) / static_cast<double>(9 - i));
    }
    return logits;
  }();
  return edges;
}

std::vector<CalibrationPoint> calibration_of(const Evaluation::Scores& scores) {
  if (!keeps_prevalence(scores)) return {};
  const auto& edges = calibration_edges();
  std::vector<CalibrationPoint> points(edges.size() + 1);
  const auto add = [&](const std::vector<Evaluation::Bin>& bins, double label) {
    // Narrow bins are cut at the edges, so only the scores that stand in for them could cross one.
    const bool is_wide = has_wide_bin(bins);
    for (const Evaluation::Bin& bin : bins) {
      spread_bin(bin, [&](double score, double count) {
        const auto* edge = std::ranges::lower_bound(edges, is_wide ? score : bin.mean);
        CalibrationPoint& point = points[static_cast<std::size_t>(edge - edges.begin())];
        point.predicted += count / (1 + std::exp(-score));
        point.observed += count * label;
        point.count += count;
      });
    }
  };
  add(scores.negatives, 0);
  add(scores.positives, 1);
  std::erase_if(points, [](const CalibrationPoint& point) { return point.count == 0; });
  for (CalibrationPoint& point : points) {
    point.predicted /= point.count;
    point.observed /= point.count;
    if (scores.independent) point.interval = wilson_interval(point.observed, point.count);
  }
  return points;
}

}  // namespace weft::detail
