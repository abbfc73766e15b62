#include "runtime/train/concordance.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/train/unit_sums.hpp"

namespace weft::detail {
namespace {

/// A Fenwick tree that counts rows by the rank of their risk.
class RiskCounts {
 public:
  explicit RiskCounts(std::size_t ranks) : sums_(ranks + 1) {}

  void add(std::size_t rank) {
    ++total_;
    for (std::size_t i = rank + 1; i < sums_.size(); i += i & (~i + 1)) ++sums_[i];
  }
  double total() const { return total_; }
  /// The rows of a lower rank, and half of those of this rank.
  double below(std::size_t rank) const { return (first(rank) + first(rank + 1)) / 2; }

 private:
  double first(std::size_t ranks) const {
    double count = 0;
    for (std::size_t i = ranks; i > 0; i &= i - 1) count += sums_[i];
    return count;
  }

  std::vector<double> sums_;
  double total_ = 0;
};

}  // namespace

Evaluation::Ratio concordance_of(const std::vector<SurvivalRow>& rows,
                                 std::span<const std::int64_t> groups) {
  std::vector<double> risks;
  for (const SurvivalRow& row : rows) {
    if (std::isnan(row.risk) || std::isnan(row.time)) return {};
    risks.push_back(row.risk);
  }
  std::ranges::sort(risks);
  const auto rank = [&](std::size_t row) {
    return static_cast<std::size_t>(std::ranges::lower_bound(risks, rows[row].risk) -
                                    risks.begin());
  };
  // In this order, an event is comparable with exactly the rows of a greater key.
  const auto key = [&](std::size_t row) { return std::pair(rows[row].time, !rows[row].has_event); };
  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, key);

  std::vector<double> concordant(rows.size());
  std::vector<double> comparable(rows.size());
  // Each pair counts for both its rows: first for the later one, and then for the earlier.
  for (const bool is_forward : {true, false}) {
    RiskCounts passed(rows.size());
    std::size_t added = 0;
    for (const std::size_t row : order) {
      for (; key(order[added]) != key(row); ++added) {
        if (!is_forward || rows[order[added]].has_event) passed.add(rank(order[added]));
      }
      if (!is_forward && !rows[row].has_event) continue;
      const double below = passed.below(rank(row));
      concordant[row] += is_forward ? passed.total() - below : below;
      comparable[row] += passed.total();
    }
    std::ranges::reverse(order);
  }

  UnitSums sums(groups);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    sums.add(static_cast<std::int64_t>(row), concordant[row], comparable[row]);
  }
  return sums.result();
}

}  // namespace weft::detail
