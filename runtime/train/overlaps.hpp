#pragma once

// The counts that a segmentation's Dice scores and accuracy are computed from.

#include <span>
#include <vector>
#include <weft/training.hpp>

#include "runtime/train/min_rows.hpp"
#include "runtime/train/unit_sums.hpp"

namespace weft::detail {

class OverlapCounter {
 public:
  explicit OverlapCounter(const MinRows& minimum) : minimum_(minimum), correct_(minimum.groups) {}

  /// As MetricAccumulator::add.
  void add(const Tensor& output, const Tensor& labels, std::span<const std::int64_t> rows,
           const std::vector<bool>& counted);
  /// The accuracy and the overlaps. The overlap of a class that too few rows have is withheld, as
  /// zeros.
  Evaluation result() const;

 private:
  struct Class {
    Evaluation::Overlap overlap;
    Contributors labelled;  ///< The rows that have the class in their labels,
    Contributors either;    ///< and those that have it there or in their predictions.
    UnitSums dice;
  };

  MinRows minimum_;
  std::vector<Class> classes_;
  UnitSums correct_;
};

}  // namespace weft::detail
