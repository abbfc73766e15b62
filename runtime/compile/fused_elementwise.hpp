#pragma once

// One chain of element-wise ops. chains.cpp decides which ops go into which.

#include <optional>
#include <span>
#include <vector>

#include "runtime/compile/graph.hpp"

namespace weft::detail {

/// An op as a chain sees it. Its inputs are views of as many elements as the chain has.
struct FusedOp {
  struct View {
    Id value;
    kernels::Layout<1> layout;
    std::int64_t offset = 0;
    bool whole = false;  ///< Whether it is all of the value, in order.
  };

  const Operation* operation;
  kernels::FusedElementwise::Link
      link;  ///< Its kind. A load is an op that gives its one view as it is.
  std::vector<View> views;
  Id result;
  std::int64_t count;
  std::int64_t row = 1;  ///< Of a sum.
  bool leaves = false;   ///< Whether anything outside the chain needs the result.
};

/// Nothing if the task cannot be in a chain.
std::optional<FusedOp> member_of(const Graph& graph, const Operation& operation);

/// An output is best written over the input that it replaces, and nothing else should go there.
struct UpdatedInputs {
  explicit UpdatedInputs(const Graph& graph);

  std::vector<bool> is_updated;  ///< By owner: whether it is an input that has an output.
  std::vector<std::optional<Id>> replaces;  ///< By owner, for an output: that input.
};

/// One task that does what the members do. They read each other's results only whole.
Operation fuse(const Graph& graph, const UpdatedInputs& updated, std::span<const FusedOp> members);

}  // namespace weft::detail
