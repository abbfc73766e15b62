#pragma once

// Sensitivity, specificity, precision and F1, from counts of right and wrong predictions.

#include <array>
#include <vector>
#include <weft/evaluation.hpp>

namespace weft::detail {

using Confusion = decltype(Evaluation::confusion);
/// The true negatives, false positives, false negatives and true positives.
using Outcomes = std::array<double, 4>;

/// For each class of a confusion matrix, its outcomes against all the other classes.
std::vector<Outcomes> outcomes_by_class(const Confusion& confusion);

/// The four metrics, without those whose denominator is 0. They have intervals only if the labels
/// are independent.
std::vector<Estimate> outcome_estimates(const Outcomes& outcomes, bool independent);
/// Their means over the classes that have them.
std::vector<Estimate> macro_estimates(const Confusion& confusion, bool independent);

/// The mean of the estimates of that name. Its interval is the mean of theirs, which holds however
/// they are correlated, and so is wider than it need be. None if no list has the name.
std::optional<Estimate> mean_estimate(const std::vector<std::vector<Estimate>>& lists,
                                      std::string_view name);

}  // namespace weft::detail
