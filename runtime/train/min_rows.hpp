#pragma once

// The fewest rows that a statistic may be made of, if it is to leave a site.

#include <cstdint>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace weft::detail {

struct Minimum {
  std::int64_t count = 1;
  /// If not empty, each row's group, and `count` is of groups.
  std::span<const std::int64_t> groups;
};

/// The distinct rows or groups behind one statistic, counted only as far as the minimum.
class Contributors {
 public:
  explicit Contributors(const Minimum& minimum) : minimum_(minimum) {}

  void add(std::int64_t row) {
    if (!enough()) seen_.insert(minimum_.groups.empty() ? row : minimum_.groups[row]);
  }

  /// Adds each of a batch's rows that has a label that counts.
  void add(std::span<const std::int64_t> rows, const std::vector<bool>& counted) {
    for (std::size_t i = 0; i < counted.size() && !enough(); ++i) {
      if (counted[i]) add(rows[i * rows.size() / counted.size()]);
    }
  }

  bool enough() const { return std::cmp_greater_equal(seen_.size(), minimum_.count); }
  bool none() const { return seen_.empty(); }

 private:
  Minimum minimum_;
  std::set<std::int64_t> seen_;
};

}  // namespace weft::detail
