#pragma once

// Finds the denominator of a loss by analysing its plan, so that the losses of several batches or
// sites can be combined exactly.
//
// A loss that divides a sum by a sum over its labels, as a weighted or masked mean does, has that
// second sum as its denominator. For any other loss, the denominator is the number of rows.

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>
#include <weft/plan.hpp>

#include "runtime/ir/program.hpp"
#include "runtime/train/feed.hpp"

namespace weft::detail {

// Each function takes a loss that gives one number. Its first `outputs` inputs are the model's
// outputs, and any others are labels.

/// A plan that gives the loss, its numerator and its denominator, the last two as float64[]. Where
/// no label counts, all three and the gradient are 0. A loss that is a plain sum over the rows is
/// its own numerator.
Plan with_denominator(const Plan& loss, std::size_t outputs);

/// The weight of a loss in a mean of losses: its denominator or, if that is not finite, `rows`. The
/// fallback keeps a NaN loss from being hidden.
inline double usable_weight(double denominator, std::int64_t rows) {
  return std::isfinite(denominator) ? denominator : static_cast<double>(rows);
}

/// Extends a loss for DP-SGD, which runs it on one row at a time, so that a weighted mean cancels
/// the row's weight. The plan gives the loss and two float64[] from 0 to 1. The first is the row's
/// greatest class weight or `pos_weight`, divided by the greatest that any row could have. The
/// second is the factor that restores the weight that the mean has cancelled. Throws if the loss is
/// a weighted mean whose weights have no known limit.
Plan with_row_weight(const Plan& loss, std::size_t outputs);

/// Tells which labels a loss counts: those that add to its denominator.
class CountedLabels {
 public:
  CountedLabels(Plan loss, std::size_t outputs);

  /// Whether each element of the batch's first label tensor counts. If the loss takes no labels,
  /// there is one entry for each row.
  std::vector<bool> operator()(const Feed::Batch& rows) const;
  /// The same, for telling how many rows are behind the denominator. If the denominator has one
  /// term for each row, as Cox's count of events has, the entries are those terms.
  std::vector<bool> contributing(const Feed::Batch& rows) const;

 private:
  /// Whether each of the denominator's `count` terms is other than 0.
  std::vector<bool> nonzero_terms(const Feed::Batch& rows, std::int64_t count) const;

  Plan loss_;
  std::optional<Program> weights_;  ///< Gives each label's weight. None if all of them count.
  bool is_by_row_ = false;          ///< Whether `weights_` gives each row's weight instead.
};

}  // namespace weft::detail
