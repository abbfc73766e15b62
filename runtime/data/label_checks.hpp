#pragma once

// Which labels each task can have.

#include <cstdint>

#include "runtime/data/summary.hpp"

namespace weft::data {

/// Throws unless the recipe's label columns, and its counting of classes, suit its task.
void check_labels(const Recipe& recipe);
/// Throws unless the labels' statistics are those that the recipe's task needs.
void check_labels(const Fitted& fitted);

/// Whether the label has two classes, of which the second is positive by the recipe or by its name.
bool has_known_positive(const Recipe& recipe, const Column& label);

/// How many values a model must give for each row's labels: one for each class of a task of
/// classes, a log-risk for survival, and otherwise one for each label.
std::int64_t outputs_per_row(const Fitted& fitted);

}  // namespace weft::data
