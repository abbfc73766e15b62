#pragma once

// 95% confidence intervals. docs/evaluation.md says which metric uses which.

#include <optional>
#include <weft/evaluation.hpp>

namespace weft::detail {

/// The 97.5th percentile of the normal distribution.
inline constexpr double normal_quantile = 1.959963984540054;

/// Wilson's score interval for a proportion of `count` trials, which must be above 0.
Interval wilson_interval(double proportion, double count);
/// A normal interval on the logit scale. None unless the value is strictly between 0 and 1, and the
/// variance is above 0.
std::optional<Interval> logit_interval(double value, double variance,
                                       double quantile = normal_quantile);

// The rest take the units of a ratio as the independent observations, and need at least two.

/// For a proportion of labels: Wilson's interval at the effective number of labels (Korn and
/// Graubard, 1998).
std::optional<Interval> clustered_interval(const Evaluation::Ratio& ratio);
/// For a ratio from 0 to 1: a t interval on the logit scale. `order` is how many units each term of
/// the sums belongs to: 2 for pairs.
std::optional<Interval> bounded_interval(const Evaluation::Ratio& ratio, double order = 1);
/// For a mean of errors: a t interval on the log scale, around `value`, which is a multiple of the
/// ratio to that power.
std::optional<Interval> error_interval(const Evaluation::Ratio& ratio, double value,
                                       double power = 1);

}  // namespace weft::detail
