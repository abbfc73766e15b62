#pragma once

// For a file that was exported for one batch size, and is traced with a free one. Its shapes are
// plain numbers, so the rows are followed through the graph. Each function throws where it cannot
// be sure of them, and the model then keeps its one size.

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {

/// Before a node runs: stretches to the batch size what it joins to each row, such as a class
/// token or a recurrent layer's first state.
void spread_over_rows(Conversion& step);

/// A Reshape's target, with the batch size in the axis that the rows go to.
Shape reshaped_with_rows(const Conversion& step, Shape target);

/// The same for an Expand's.
Shape expanded_with_rows(const Conversion& step, Shape target);

/// After a node has run: checks that it has kept the rows apart, and sets Value::row_length.
void follow_rows(Conversion& step, std::vector<Value>& outputs);

}  // namespace weft::onnx
