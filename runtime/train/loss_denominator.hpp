#pragma once

// What a loss is the mean of, read from its plan, so that batches and sites can be pooled exactly.
//
// A loss that divides a sum by a sum over its labels, as a weighted or masked mean does, has that
// second sum as its denominator. Any other has the number of rows.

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

/// A denominator that is not finite gives way to `rows`, so that it hides no loss that is NaN.
inline double usable_weight(double denominator, std::int64_t rows) {
  return std::isfinite(denominator) ? denominator : static_cast<double>(rows);
}

/// For a batch of one row, in which a weighted mean cancels its weight. The plan gives the loss and
/// two float64[] from 0 to 1: the row's greatest class weight or `pos_weight` over the greatest
/// that any row could have, and the factor that restores what the mean has cancelled. Throws if
/// the loss is a weighted mean whose weights have no known limit.
Plan with_row_weight(const Plan& loss, std::size_t outputs);

/// Tells which labels a loss counts: those that add to its denominator.
class CountedLabels {
 public:
  CountedLabels(Plan loss, std::size_t outputs);

  /// For each element of a batch's first labels, or for each row if the loss takes none.
  std::vector<bool> operator()(const Feed::Batch& rows) const;

 private:
  Plan loss_;
  std::optional<Program> weights_;  ///< Gives each label's weight. None if all of them count.
};

}  // namespace weft::detail
