#pragma once

// Builds one fused kernel from a chain of element-wise ops. fuse_elementwise.cpp decides which ops
// go into which chain.

#include <optional>
#include <span>
#include <vector>

#include "runtime/compile/graph.hpp"

namespace weft::detail {

/// An op that is a member of a chain. Its inputs are strided views, each with as many elements as
/// the chain processes.
struct FusedOp {
  struct View {
    Id value;
    kernels::Layout<1> layout;
    std::int64_t offset = 0;
    bool whole = false;  ///< Whether the view covers the whole value, in memory order.
  };

  const Operation* operation;
  /// What the op computes. A `load` stands for an op that returns its one view unchanged.
  kernels::FusedElementwise::Link link;
  std::vector<View> views;
  Id result;
  std::int64_t count;
  std::int64_t row = 1;            ///< For a sum, the length of each summed row.
  bool is_needed_outside = false;  ///< Whether anything outside the chain needs the result.
};

/// Describes the operation as a member of a chain. Returns nothing if it cannot be fused.
std::optional<FusedOp> as_fused_op(const Graph& graph, const Operation& operation);

/// Which inputs the graph's outputs overwrite. Such an output should be computed directly into the
/// input's memory, and no other result should reuse that memory.
struct UpdatedInputs {
  explicit UpdatedInputs(const Graph& graph);

  /// Indexed by owner: whether it is an input that an output overwrites.
  std::vector<bool> is_updated;
  /// Indexed by owner: for such an output, the input that it overwrites.
  std::vector<std::optional<Id>> replaces;
};

/// Fuses the members into one operation. A member may read another's result only as a whole view.
Operation fuse(const Graph& graph, const UpdatedInputs& updated, std::span<const FusedOp> members);

}  // namespace weft::detail
