#pragma once

// The passes, in the order that they run. Each takes any graph, leaves alone what it does not know,
// and costs about as much as the graph is long. None changes a bit of a result unless it says so.

#include "runtime/compile/graph.hpp"

namespace weft::detail {

/// Drops the ops that only rename memory, and those that repeat an earlier one. Turns a split into
/// slices, a slice of a slice into one, and a cat of cats too.
void simplify(Graph& graph);

/// Moves a ReLU from before a max pool to after it, with its gradient, where it has less to do.
void pool_before_relu(Graph& graph);

/// Joins a convolution with the max pool after it, so that their gradients visit only the winners.
/// The gradients' sums then round differently.
void fuse_pooling(Graph& graph);

/// Adds a product of matrices to its destination as it is made, which rounds differently. That
/// serves plain SGD, and sums of gradients.
void fuse_matmul(Graph& graph);

/// Packs a matrix once if many products read it, as those of a recurrent layer do.
void pack_shared_matrices(Graph& graph);

/// Joins element-wise ops into chains, with the slices and broadcasts before them and the sums of
/// rows after them.
void fuse_elementwise(Graph& graph);

/// Has the parts of a cat written where the cat would copy them, if they lie end to end there.
void place_cat_inputs(Graph& graph);

}  // namespace weft::detail
