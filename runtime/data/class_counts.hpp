#pragma once

// The counts of a label's classes, from which "balanced" weights are computed.

#include <cstdint>
#include <vector>

#include "runtime/data/summary.hpp"

namespace weft::data {

/// Changes a site's counts of one label so that none is based on fewer than `min_rows` rows or
/// groups, and none of those can be derived from the others or from the surveys of other folds.
void withhold_class_counts(Column& label, const Holdout& holdout, std::int64_t min_rows);

/// Each class's weight, rows / (classes * its rows). Every count must be above 0.
std::vector<double> balanced_class_weights(const std::vector<double>& counts);

/// Implements Preparation::balanced_weights. Throws if a class has no rows.
std::vector<double> balanced_weights(const Fitted& fitted);

}  // namespace weft::data
