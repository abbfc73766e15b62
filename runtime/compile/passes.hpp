#pragma once

// The optimisation passes, in the order that they run. Each accepts any graph, skips what it does
// not recognise, and takes about linear time. Results stay bit-identical unless a pass says
// otherwise.

#include "runtime/compile/graph.hpp"

namespace weft::detail {

/// Removes the ops that only alias their input, such as reshape, and common subexpressions. Turns a
/// split into slices, and merges nested slices and nested cats.
void simplify(Graph& graph);

/// Converts a bfloat16 or float16 weight just before each op that reads it, in forward and again in
/// backward. So the step never holds all the weights as float32.
void widen_at_each_use(Graph& graph);

/// Moves a ReLU from before a max pool to after it, where it has fewer elements to process. Its
/// gradient moves likewise.
void pool_before_relu(Graph& graph);

/// Fuses a convolution with the max pool after it, so that their gradients visit only the positions
/// of the maxima. The gradients' sums then round differently.
void fuse_pooling(Graph& graph);

/// Fuses a matrix product with the addition or subtraction that consumes it, which changes
/// rounding. This speeds up plain SGD updates, and sums of gradients.
void fuse_matmul(Graph& graph);

/// Packs a matrix once if many products read it, as those of a recurrent layer do.
void pack_shared_matrices(Graph& graph);

/// Fuses element-wise ops into chains that each run as one kernel, with the slices and broadcasts
/// before them and the row sums after them.
void fuse_elementwise(Graph& graph);

/// Makes the producers of a cat's inputs write directly into the cat's output, if each input is
/// contiguous there. The cat then copies nothing.
void place_cat_inputs(Graph& graph);

}  // namespace weft::detail
