#pragma once

// Arrays whose values are not computed yet, so that a driver can build a model that it has no room
// for, and each node makes its own weights.

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// An array that stands for the one output of `initializer`, which takes no input. Its memory must
/// not be read.
Array deferred_array(Program initializer);

/// Null unless the array is deferred.
Subprogram initializer_of(const Array& array);

}  // namespace weft::detail
