#pragma once

// Rows whose scores are known, and what a site makes of them.

#include <cmath>
#include <numeric>
#include <random>
#include <vector>
#include <weft/evaluation.hpp>
#include <weft/ops.hpp>

#include "runtime/train/metrics.hpp"

namespace weft::test {

using Doubles = std::vector<double>;
using Integers = std::vector<std::int64_t>;

/// The metrics of these outputs, without a loss.
inline Evaluation metrics_of(Task task, const Tensor& output, const Tensor& labels,
                             const detail::MinRows& minimum = {}) {
  Integers rows(static_cast<std::size_t>(std::int64_t{labels.size(0)}));
  std::iota(rows.begin(), rows.end(), 0);
  detail::MetricAccumulator counts(task, minimum);
  counts.add(output, labels, rows, std::vector<bool>(std::int64_t{labels.numel()}, true));
  Evaluation evaluation = counts.result();
  evaluation.rows = std::ssize(rows);
  return evaluation;
}

inline Estimate metric(const Evaluation& evaluation, std::string_view name) {
  return find_estimate(estimates(evaluation), name).value();
}

inline bool has_metric(const Evaluation& evaluation, std::string_view name) {
  return find_estimate(estimates(evaluation), name).has_value();
}

struct ScoredRows {
  /// Well calibrated logits, with an AUC of `true_auc`.
  static ScoredRows draw(std::mt19937_64& random, std::int64_t count, double share) {
    ScoredRows rows;
    std::normal_distribution<double> normal;
    for (std::int64_t i = 0; i < count; ++i) {
      const double label = std::bernoulli_distribution(share)(random) ? 1 : 0;
      rows.add(1.5 * (normal(random) + 1.5 * (label - 0.5)) + std::log(share / (1 - share)), label);
    }
    return rows;
  }
  static constexpr double true_auc = 0.85558;

  void add(double logit, double label) {
    logits.push_back(logit);
    labels.push_back(label);
  }
  void add(const ScoredRows& more) {
    for (std::size_t i = 0; i < more.logits.size(); ++i) add(more.logits[i], more.labels[i]);
  }
  Evaluation metrics(const detail::MinRows& minimum = {}) const {
    return metrics_of(Task::binary, tensor(logits), tensor(labels), minimum);
  }

  Doubles logits;
  Doubles labels;
};

}  // namespace weft::test
