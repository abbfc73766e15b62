#include <cmath>
#include <weft/evaluation.hpp>

#include "runtime/evaluation/ranking.hpp"

namespace weft {
namespace {

/// Keeps the first and last points, and others at even distances along the curve.
std::vector<CurvePoint> thinned(std::vector<CurvePoint> points) {
  if (points.size() <= Curves::max_points) return points;
  std::vector<double> along{0};
  for (std::size_t i = 1; i < points.size(); ++i) {
    along.push_back(along.back() + std::abs(points[i].x - points[i - 1].x) +
                    std::abs(points[i].y - points[i - 1].y));
  }
  const double gap = along.back() / static_cast<double>(Curves::max_points - 2);
  std::vector<CurvePoint> kept{points.front()};
  double last = 0;
  for (std::size_t i = 1; i + 1 < points.size(); ++i) {
    if (along[i] - last <= gap) continue;
    kept.push_back(points[i]);
    last = along[i];
  }
  kept.push_back(points.back());
  return kept;
}

}  // namespace

Curves curves(const Evaluation& evaluation, std::size_t label) {
  const bool is_binary = evaluation.classes <= 2 && label < evaluation.scores.size();
  if (!is_binary && label > 0) return {};
  const Evaluation::Scores& scores = is_binary ? evaluation.scores[label] : evaluation.confidence;
  Curves result{.calibration = detail::calibration_of(scores),
                .approximate = detail::is_coarse(evaluation, scores)};
  const detail::ScoreSteps steps = is_binary ? detail::steps_of(scores) : detail::ScoreSteps();
  const std::optional<detail::Ranking> all = detail::ranking_of(steps);
  if (!all) return result;

  result.roc.push_back({0, 0});
  detail::ScoreStep above;
  for (const auto& [score, negatives, positives] : steps) {
    const double recall_before = above.positives / all->positives;
    above.negatives += negatives;
    above.positives += positives;
    const double recall = above.positives / all->positives;
    result.roc.push_back({above.negatives / all->negatives, recall});
    if (positives == 0) continue;
    // The precision holds over the recall that the step gains, so the area is the average
    // precision.
    const double precision = above.positives / (above.positives + above.negatives);
    result.pr.insert(result.pr.end(), {{recall_before, precision}, {recall, precision}});
  }
  result.roc = thinned(std::move(result.roc));
  if (!detail::keeps_prevalence(scores)) result.pr.clear();
  result.pr = thinned(std::move(result.pr));
  return result;
}

}  // namespace weft
