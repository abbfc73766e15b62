#pragma once

// Runs a program that was written for one example on many examples at once, like torch.vmap.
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
  /// If true, `tensor` has an extra first axis for the examples. If false, all examples share it.
  bool varies = false;

  /// The tensor with the axis of examples, broadcast if the examples share it.
  Tensor spread(std::int64_t count) const;
};

struct Vectorized {
  std::vector<PerExample> outputs;
  /// bool[count]: false where an index of that example was out of range, which makes its outputs
  /// meaningless. Throwing an error instead would leak information about the example.
  Tensor sound;
};

/// Dispatches the ops that run `program` on `count` examples. The program must have fixed lengths,
/// and no op left to decompose.
Vectorized vectorize(const Program& program, const std::vector<PerExample>& inputs,
                     std::int64_t count);

}  // namespace weft::detail
