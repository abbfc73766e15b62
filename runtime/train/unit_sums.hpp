#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <weft/training.hpp>

namespace weft::detail {

/// Sums a metric's terms by independent unit: the row or, if there are groups, the row's group.
class UnitSums {
 public:
  /// `groups` has each row's group, or is empty. It must outlive this.
  explicit UnitSums(std::span<const std::int64_t> groups) : groups_(groups) {}

  /// The terms of one row must come together.
  void add(std::int64_t row, double value, double weight = 1) {
    if (row != row_) finish_row();
    row_ = row;
    of_row_.first += value;
    of_row_.second += weight;
  }

  Evaluation::Ratio result() const {
    UnitSums all = *this;
    all.finish_row();
    for (const auto& [group, sums] : all.by_group_) all.add_unit(sums);
    return all.ratio_;
  }

 private:
  using Sums = std::pair<double, double>;  ///< A value and its weight.

  void finish_row() {
    const Sums sums = std::exchange(of_row_, {});
    if (sums.second == 0) return;
    if (groups_.empty()) return add_unit(sums);
    Sums& group = by_group_[groups_[row_]];
    group = {group.first + sums.first, group.second + sums.second};
  }

  void add_unit(const Sums& sums) {
    const auto [value, weight] = sums;
    ++ratio_.units;
    ratio_.value += value;
    ratio_.weight += weight;
    ratio_.value_squares += value * value;
    ratio_.products += value * weight;
    ratio_.weight_squares += weight * weight;
  }

  std::span<const std::int64_t> groups_;
  std::int64_t row_ = 0;
  Sums of_row_;
  std::map<std::int64_t, Sums> by_group_;
  Evaluation::Ratio ratio_;
};

/// Whether no unit has two labels, for a ratio in which each label has the weight 1.
inline bool is_independent(const Evaluation::Ratio& ratio) {
  return ratio.weight == static_cast<double>(ratio.units);
}

}  // namespace weft::detail
