#pragma once

// Runs a program that was written for one example on many at once.
//
// The program never sees the axis of examples, so none of its ops can mix them: `x - mean(x, 0)` is
// 0 for each, as it is for an example alone. An op is batched if it has a rule here that keeps the
// examples apart, and otherwise runs once for each.

#include <cstdint>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// One of the program's values, for all the examples.
struct PerExample {
  Tensor tensor;
  bool varies = false;  ///< If so, it has one more axis, in front. If not, the examples share it.

  /// With that axis in either case.
  Tensor spread(std::int64_t count) const;
};

struct Vectorized {
  std::vector<PerExample> outputs;
  /// bool[count]: false where an index of that example was out of range, which makes its outputs
  /// meaningless. An error in its place would tell of the example's values.
  Tensor sound;
};

/// Calls the ops that do this. The program has fixed lengths, and no op left to decompose.
Vectorized vectorize(const Program& program, const std::vector<PerExample>& inputs,
                     std::int64_t count);

}  // namespace weft::detail
