#include "runtime/evaluation/outcomes.hpp"

#include <numeric>

#include "runtime/evaluation/intervals.hpp"

namespace weft::detail {
namespace {

enum Outcome : std::uint8_t { true_negative, false_positive, false_negative, true_positive };

/// A metric that is one weighted sum of the outcomes, divided by another.
struct Rate {
  const char* name;
  Outcomes numerator;
  Outcomes denominator;
};

constexpr std::array rates{
    Rate{"sensitivity", {0, 0, 0, 1}, {0, 0, 1, 1}},
    Rate{"specificity", {1, 0, 0, 0}, {1, 1, 0, 0}},
    Rate{"precision", {0, 0, 0, 1}, {0, 1, 0, 1}},
    Rate{"f1", {0, 0, 0, 2}, {0, 1, 1, 2}},
};

double weighted_sum(const Outcomes& weights, const Outcomes& outcomes) {
  return std::inner_product(weights.begin(), weights.end(), outcomes.begin(), 0.0);
}

/// F1 is 2J / (1 + J), where J is the true positives' share of all but the true negatives. So
/// Wilson's interval for that proportion gives one for F1.
Interval f1_interval(const Outcomes& outcomes) {
  const double count =
      outcomes[false_positive] + outcomes[false_negative] + outcomes[true_positive];
  const auto [low, high] = wilson_interval(outcomes[true_positive] / count, count);
  return {2 * low / (1 + low), 2 * high / (1 + high)};
}

/// The variance of a rate's mean over the classes, by the delta method on the matrix's cells.
double macro_variance(const Rate& rate, const Confusion& confusion,
                      const std::vector<Outcomes>& classes) {
  // For each class, the derivative of its rate by each of its outcomes.
  std::vector<Outcomes> slopes(classes.size());
  double of_true_negatives = 0;
  double known = 0;
  for (std::size_t k = 0; k < classes.size(); ++k) {
    const double denominator = weighted_sum(rate.denominator, classes[k]);
    if (denominator == 0) continue;
    const double value = weighted_sum(rate.numerator, classes[k]) / denominator;
    for (std::size_t i = 0; i < 4; ++i) {
      slopes[k].at(i) = (rate.numerator.at(i) - value * rate.denominator.at(i)) / denominator;
    }
    of_true_negatives += slopes[k][true_negative];
    ++known;
  }
  const auto in_place_of_true_negative = [&](std::size_t k, Outcome outcome) {
    return slopes[k].at(outcome) - slopes[k][true_negative];
  };
  double variance = 0;
  for (std::size_t label = 0; label < classes.size(); ++label) {
    for (std::size_t given = 0; given < classes.size(); ++given) {
      const double slope = of_true_negatives +
                           (label == given ? in_place_of_true_negative(label, true_positive)
                                           : in_place_of_true_negative(label, false_negative) +
                                                 in_place_of_true_negative(given, false_positive));
      variance += static_cast<double>(confusion[label][given]) * slope * slope;
    }
  }
  return variance / (known * known);
}

}  // namespace

std::vector<Outcomes> outcomes_by_class(const Confusion& confusion) {
  std::vector<Outcomes> classes(confusion.size());
  double total = 0;
  for (std::size_t label = 0; label < confusion.size(); ++label) {
    for (std::size_t given = 0; given < confusion.size(); ++given) {
      const auto count = static_cast<double>(confusion[label].at(given));
      total += count;
      classes[label].at(label == given ? true_positive : false_negative) += count;
      if (label != given) classes[given][false_positive] += count;
    }
  }
  for (Outcomes& own : classes) own[true_negative] = total - weighted_sum({0, 1, 1, 1}, own);
  return classes;
}

std::vector<Estimate> outcome_estimates(const Outcomes& outcomes, bool independent) {
  std::vector<Estimate> all;
  for (const Rate& rate : rates) {
    const double count = weighted_sum(rate.denominator, outcomes);
    if (count == 0) continue;
    Estimate& estimate =
        all.emplace_back(rate.name, weighted_sum(rate.numerator, outcomes) / count);
    if (!independent) continue;
    estimate.interval =
        estimate.name == "f1" ? f1_interval(outcomes) : wilson_interval(estimate.value, count);
  }
  return all;
}

std::vector<Estimate> macro_estimates(const Confusion& confusion, bool independent) {
  const std::vector<Outcomes> classes = outcomes_by_class(confusion);
  std::vector<std::vector<Estimate>> lists;
  lists.reserve(classes.size());
  for (const Outcomes& own : classes) lists.push_back(outcome_estimates(own, independent));
  std::vector<Estimate> all;
  for (const Rate& rate : rates) {
    std::optional<Estimate> mean = mean_estimate(lists, rate.name);
    if (!mean) continue;
    const double variance = independent ? macro_variance(rate, confusion, classes) : 0;
    if (const double spread = mean->value * (1 - mean->value); variance > 0 && spread > 0) {
      mean->interval = wilson_interval(mean->value, spread / variance);
    }
    all.push_back(*mean);
  }
  return all;
}

std::optional<Estimate> mean_estimate(const std::vector<std::vector<Estimate>>& lists,
                                      std::string_view name) {
  Estimate mean{std::string(name)};
  Interval sum;
  double count = 0;
  double intervals = 0;
  for (const std::vector<Estimate>& list : lists) {
    const std::optional<Estimate> own = find_estimate(list, name);
    if (!own) continue;
    ++count;
    mean.value += own->value;
    mean.approximate = mean.approximate || own->approximate;
    if (!own->interval) continue;
    ++intervals;
    sum = {sum.low + own->interval->low, sum.high + own->interval->high};
  }
  if (count == 0) return {};
  mean.value /= count;
  if (intervals == count) mean.interval = {sum.low / count, sum.high / count};
  return mean;
}

}  // namespace weft::detail
