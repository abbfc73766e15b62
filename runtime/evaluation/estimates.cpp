// An evaluation's metrics by name, with their intervals.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <weft/evaluation.hpp>

#include "runtime/evaluation/intervals.hpp"
#include "runtime/evaluation/outcomes.hpp"
#include "runtime/evaluation/ranking.hpp"

namespace weft {
namespace {

using Estimates = std::vector<Estimate>;

struct MetricName {
  std::string_view name;
  std::string_view title;
  Better better = Better::higher;
};

constexpr std::array known_metrics{
    MetricName{"loss", "Loss", Better::lower},
    MetricName{"accuracy", "Accuracy"},
    MetricName{"dice", "Dice"},
    MetricName{"auc", "AUC"},
    MetricName{"mean_site_auc", "Mean site AUC"},
    MetricName{"pr_auc", "PR AUC"},
    MetricName{"sensitivity", "Sensitivity"},
    MetricName{"specificity", "Specificity"},
    MetricName{"precision", "Precision"},
    MetricName{"f1", "F1"},
    MetricName{"brier", "Brier score", Better::lower},
    MetricName{"ece", "Calibration error", Better::lower},
    MetricName{"rmse", "RMSE", Better::lower},
    MetricName{"mae", "MAE", Better::lower},
    MetricName{"concordance", "Concordance"},
    MetricName{"within_site_concordance", "Within-site concordance"},
};

const MetricName* metric_named(std::string_view name) {
  return std::ranges::find(known_metrics, name, &MetricName::name);
}

void append(Estimates& all, const Estimates& more) {
  all.insert(all.end(), more.begin(), more.end());
}

/// The expected calibration error. Chance alone makes each point's gap positive, so the estimate is
/// too high by up to the mean of those chance gaps, and the interval reaches down by that much
/// more.
std::optional<Estimate> calibration_error(const Evaluation& evaluation,
                                          const Evaluation::Scores& scores) {
  const std::vector<CalibrationPoint> points = detail::calibration_of(scores);
  if (points.empty()) return {};
  const auto total = static_cast<double>(detail::binned_labels(scores));
  Estimate error{.name = "ece", .approximate = detail::is_coarse(evaluation, scores)};
  double bias = 0;
  double variance = 0;
  for (const CalibrationPoint& point : points) {
    const double share = point.count / total;
    error.value += share * std::abs(point.observed - point.predicted);
    // One more label, at the predicted probability, keeps the variance of a small point above 0.
    const double rate = (point.observed * point.count + point.predicted) / (point.count + 1);
    const double deviation = share * std::sqrt(std::max(rate * (1 - rate), 0.0) / point.count);
    bias += deviation * std::sqrt(2 / std::numbers::pi);
    variance += deviation * deviation;
  }
  const double half = detail::normal_quantile * std::sqrt(variance);
  if (scores.independent) {
    error.interval = {std::max(error.value - bias - half, 0.0), std::min(error.value + half, 1.0)};
  }
  return error;
}

/// The two areas. A site's own are exact, and only their intervals need the bins' counts.
Estimates area_estimates(const Evaluation& evaluation, std::size_t label,
                         const detail::ScoreSteps& steps) {
  const Evaluation::Scores& scores = evaluation.scores[label];
  const std::optional<detail::Ranking> ranking = detail::ranking_of(steps);
  if (!ranking) return {};
  const bool is_coarse = detail::is_coarse(evaluation, scores);
  const double own = label < evaluation.label_aucs.size() ? evaluation.label_aucs[label]
                                                          : evaluation.auc.value_or(NAN);
  Estimate auc{"auc", std::isnan(own) ? ranking->auc : own};
  auc.approximate = is_coarse && (std::isnan(own) || !scores.pr_auc);
  Estimate pr{"pr_auc", scores.pr_auc.value_or(ranking->pr_auc), {}, is_coarse && !scores.pr_auc};
  if (!scores.independent) return {auc, pr};
  // An AUC's variance is at most that of a proportion of the smaller class.
  auc.interval =
      detail::logit_interval(auc.value, scores.auc_variance.value_or(ranking->auc_variance))
          .value_or(
              detail::wilson_interval(auc.value, std::min(ranking->negatives, ranking->positives)));
  pr.interval = detail::wilson_interval(pr.value, ranking->positives);
  return {auc, pr};
}

/// The counts at the threshold. Over several sites, of which some have withheld theirs, they are
/// estimated from the bins.
Estimates threshold_estimates(const Evaluation& evaluation, const Evaluation::Scores& scores,
                              const detail::ScoreSteps& steps) {
  detail::Outcomes outcomes{};
  if (scores.outcomes.size() == outcomes.size()) {
    std::ranges::transform(scores.outcomes, outcomes.begin(),
                           [](std::int64_t count) { return static_cast<double>(count); });
    return detail::outcome_estimates(outcomes, scores.independent);
  }
  if (evaluation.sites < 2 || scores.negatives.empty() || scores.positives.empty()) return {};
  for (const auto& [score, negatives, positives] : steps) {
    outcomes.at(score > 0 ? 1 : 0) += negatives;
    outcomes.at(score > 0 ? 3 : 2) += positives;
  }
  // If the bins have every label, the accuracy gives the exact sum of the two kinds of error.
  auto& [true_negatives, false_positives, false_negatives, true_positives] = outcomes;
  if (const double errors = false_positives + false_negatives;
      errors > 0 && evaluation.accuracy >= 0 &&
      detail::binned_labels(scores) == evaluation.labels) {
    const double excess =
        (1 - *evaluation.accuracy) * static_cast<double>(evaluation.labels) / errors - 1;
    const auto correct = [&](double& wrong, double& right) {
      const double moved = std::min(excess * wrong, right);
      wrong += moved;
      right -= moved;
    };
    correct(false_positives, true_negatives);
    correct(false_negatives, true_positives);
  }
  Estimates all = detail::outcome_estimates(outcomes, scores.independent);
  for (Estimate& estimate : all) estimate.approximate = true;
  return all;
}

Estimates label_estimates(const Evaluation& evaluation, std::size_t label) {
  const Evaluation::Scores& scores = evaluation.scores[label];
  const detail::ScoreSteps steps = detail::steps_of(scores);
  Estimates all = area_estimates(evaluation, label, steps);
  if (evaluation.classes <= 2) {
    append(all, threshold_estimates(evaluation, scores, steps));
    if (const auto error = calibration_error(evaluation, scores)) all.push_back(*error);
  }
  if (detail::keeps_prevalence(scores)) return all;
  std::erase_if(all, [](const Estimate& own) {
    return own.approximate && (own.name == "pr_auc" || own.name == "precision" || own.name == "f1");
  });
  return all;
}

Estimates error_estimates(const Evaluation::Errors& errors, double rmse, double mae) {
  return {{"rmse", rmse, detail::error_interval(errors.squared, rmse, 0.5)},
          {"mae", mae, detail::error_interval(errors.absolute, mae)}};
}

/// For each class, its Dice score if it has one.
std::vector<Estimates> dice_estimates(const Evaluation& evaluation) {
  std::vector<Estimates> classes;
  for (const double dice : evaluation.class_dice()) {
    const std::size_t k = classes.size();
    Estimates& own = classes.emplace_back();
    if (std::isnan(dice)) continue;
    own.push_back({"dice", dice});
    if (k >= evaluation.class_overlaps.size()) continue;
    const Evaluation::Ratio& sums = evaluation.class_overlaps[k];
    own[0].interval = detail::bounded_interval(sums);
    if (!own[0].interval && sums.units > 1) {
      own[0].interval = detail::wilson_interval(dice, static_cast<double>(sums.units));
    }
  }
  return classes;
}

Estimates classification_estimates(const Evaluation& evaluation) {
  Estimates all;
  std::vector<Estimates> labels;
  labels.reserve(evaluation.scores.size());
  for (std::size_t label = 0; label < evaluation.scores.size(); ++label) {
    labels.push_back(label_estimates(evaluation, label));
  }
  for (const MetricName& metric : known_metrics) {
    if (const auto mean = detail::mean_estimate(labels, metric.name)) all.push_back(*mean);
  }
  if (evaluation.auc && !find_estimate(all, "auc")) all.push_back({"auc", *evaluation.auc});
  if (evaluation.mean_site_auc) all.push_back({"mean_site_auc", *evaluation.mean_site_auc});
  if (evaluation.confusion.size() > 2) {
    append(all, detail::macro_estimates(evaluation.confusion, evaluation.independent));
  }
  if (const auto error = calibration_error(evaluation, evaluation.confidence)) {
    all.push_back(*error);
  }
  if (const Evaluation::Ratio& sums = evaluation.brier; sums.weight > 0) {
    const double brier = sums.value / sums.weight;
    all.push_back({"brier", brier, detail::error_interval(sums, brier)});
    if (auto& interval = all.back().interval) {
      interval->high =
          std::max(brier, std::min(interval->high, evaluation.classes > 2 ? 2.0 : 1.0));
    }
  }
  return all;
}

}  // namespace

std::vector<Estimate> estimates(const Evaluation& evaluation) {
  Estimates all = classification_estimates(evaluation);
  all.push_back({"loss", evaluation.loss});
  if (const auto accuracy = evaluation.accuracy) {
    const bool is_binomial = evaluation.independent && evaluation.labels > 0 && *accuracy >= 0;
    all.push_back({"accuracy", *accuracy,
                   is_binomial
                       ? detail::wilson_interval(*accuracy, static_cast<double>(evaluation.labels))
                       : detail::clustered_interval(evaluation.correct)});
  }
  if (std::vector<Estimates> classes = dice_estimates(evaluation); !classes.empty()) {
    classes[0].clear();  // The background.
    if (const auto dice = detail::mean_estimate(classes, "dice")) all.push_back(*dice);
  }
  if (evaluation.rmse && evaluation.mae) {
    append(all, error_estimates(evaluation.errors, *evaluation.rmse, *evaluation.mae));
  }
  if (const Evaluation::Ratio& pairs = evaluation.concordance; pairs.weight > 0) {
    all.push_back({evaluation.sites > 1 ? "within_site_concordance" : "concordance",
                   pairs.value / pairs.weight, detail::bounded_interval(pairs, 2)});
  }
  std::ranges::sort(all, {}, [](const Estimate& estimate) { return metric_named(estimate.name); });
  return all;
}

std::optional<Estimate> find_estimate(const std::vector<Estimate>& all, std::string_view name) {
  const auto found = std::ranges::find(all, name, &Estimate::name);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

bool has_several_labels(const Evaluation& evaluation) {
  if (evaluation.classes > 2) return false;
  return evaluation.scores.size() > 1 || evaluation.label_aucs.size() > 1 ||
         evaluation.mean_site_label_aucs.size() > 1 || !evaluation.label_errors.empty();
}

std::vector<ClassEstimates> per_class(const Evaluation& evaluation) {
  std::vector<ClassEstimates> all;
  if (!has_several_labels(evaluation)) {
    for (const detail::Outcomes& own : detail::outcomes_by_class(evaluation.confusion)) {
      all.push_back({all.size(), static_cast<std::int64_t>(own[2] + own[3]),
                     detail::outcome_estimates(own, evaluation.independent)});
    }
    if (evaluation.classes > 2 && !evaluation.scores.empty()) {
      while (all.size() < evaluation.scores.size()) all.push_back({all.size()});
      for (std::size_t k = 0; k < evaluation.scores.size(); ++k) {
        const Estimates areas = label_estimates(evaluation, k);
        all[k].estimates.insert(all[k].estimates.begin(), areas.begin(), areas.end());
      }
    }
    if (all.empty()) {
      for (const Estimates& own : dice_estimates(evaluation)) all.push_back({all.size(), {}, own});
    }
  } else if (!evaluation.label_errors.empty()) {
    for (const Evaluation::Errors& errors : evaluation.label_errors) {
      const auto& [squared, absolute] = errors;
      all.push_back({all.size()});
      if (squared.weight == 0) continue;
      all.back().estimates = error_estimates(errors, std::sqrt(squared.value / squared.weight),
                                             absolute.value / absolute.weight);
    }
  } else if (evaluation.scores.empty()) {
    for (const double auc : evaluation.label_aucs) {
      all.push_back({all.size(), {}, std::isnan(auc) ? Estimates() : Estimates{{"auc", auc}}});
    }
  } else {
    for (const Evaluation::Scores& scores : evaluation.scores) {
      all.push_back({all.size(), {}, label_estimates(evaluation, all.size())});
      if (detail::binned_labels(scores) < scores.labels) continue;
      all.back().support = detail::binned_labels(scores.positives);
    }
  }
  std::erase_if(all, [](const ClassEstimates& entry) { return entry.estimates.empty(); });
  return all;
}

std::optional<Better> better_when(std::string_view name) {
  const MetricName* metric = metric_named(name);
  return metric == known_metrics.end() ? std::nullopt : std::optional(metric->better);
}

std::vector<std::string_view> metric_names() {
  std::vector<std::string_view> names;
  names.reserve(known_metrics.size());
  for (const MetricName& metric : known_metrics) names.push_back(metric.name);
  return names;
}

std::string_view metric_title(std::string_view name) {
  const MetricName* metric = metric_named(name);
  return metric == known_metrics.end() ? name : metric->title;
}

}  // namespace weft
