#pragma once

// The fewest rows that a statistic must be based on before it may leave a site.

#include <cstdint>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail {

struct MinRows {
  std::int64_t count = 1;
  /// Each row's group, or empty. With groups, `count` is a number of groups and not of rows.
  std::span<const std::int64_t> groups;
  bool hides_confusion =
      false;  ///< Whether no confusion matrix may leave, however large its cells.
};

/// Counts the distinct rows or groups that contribute to one statistic, up to the minimum.
class Contributors {
 public:
  explicit Contributors(const MinRows& minimum) : minimum_(minimum) {}

  void add(std::int64_t row) {
    if (!enough()) seen_.insert(minimum_.groups.empty() ? row : minimum_.groups[row]);
  }

  /// Adds each row of a batch that has at least one label marked in `counted`.
  void add(std::span<const std::int64_t> rows, const std::vector<bool>& counted) {
    for (std::size_t i = 0; i < counted.size() && !enough(); ++i) {
      if (counted[i]) add(rows[i * rows.size() / counted.size()]);
    }
  }

  bool enough() const { return std::cmp_greater_equal(seen_.size(), minimum_.count); }
  /// How many more are needed.
  std::size_t missing() const { return enough() ? 0 : minimum_.count - seen_.size(); }
  /// Whether the statistic is based on enough rows, or on none.
  bool is_safe() const { return seen_.empty() || enough(); }

 private:
  MinRows minimum_;
  std::set<std::int64_t> seen_;
};

}  // namespace weft::detail
