#pragma once

// Frees the batch size of a file that was exported with a fixed one. The file's shapes are plain
// numbers, so these functions track which axis of each value holds the batch's rows. Each throws
// where it cannot be sure, and the model then keeps its fixed batch size.

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {

/// Call before a node is converted. Broadcasts to the free batch size the fixed-size inputs that
/// the node joins to each row, such as a class token or a recurrent layer's initial state.
void broadcast_to_batch(Conversion& step);

/// A Reshape's target shape, with the free batch size in the axis that will hold the rows.
Shape reshaped_with_rows(const Conversion& step, Shape target);

/// An Expand's target shape, with the free batch size in the axis that holds the rows.
Shape expanded_with_rows(const Conversion& step, Shape target);

/// Call after a node is converted. Checks that the node has not mixed different rows, and sets
/// Value::row_length.
void track_batch_axis(Conversion& step, std::vector<Value>& outputs);

}  // namespace weft::onnx
