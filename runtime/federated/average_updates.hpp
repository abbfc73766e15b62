#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>
#include <weft/plan.hpp>

#include "runtime/ir/array.hpp"
#include "runtime/tensor/weight_layout.hpp"

namespace weft::detail {

/// FedAvg as a running sum, so that updates need not be held. See weft::fedavg for the rule.
class Average {
 public:
  explicit Average(WeightLayout layout);

  /// Adds an update, weighted by `rows`. Validates all of it first: if that throws, naming the
  /// tensor, the sum is unchanged.
  void add(std::span<const Array> update, std::int64_t rows);
  std::int64_t rows() const { return rows_; }
  /// Throws if there are no rows.
  std::vector<Array> result() const;

 private:
  WeightLayout layout_;
  std::vector<Array> sums_;
  std::int64_t rows_ = 0;
};

}  // namespace weft::detail
