#pragma once

// Tracks values that leave the graph through item(), values() or grad(), and recognises them when
// the program uses them in a tensor again. Thread-safe.

#include <cstddef>
#include <string_view>
#include <weft/interceptor.hpp>

#include "runtime/autograd/detached_parameters.hpp"
#include "runtime/ir/array.hpp"

namespace weft::detail {

/// A value that was read out of the graph, and then used as if a gradient could pass through it.
struct Returned {
  OriginRef read;
  /// The parameter calls that the read cut off or, for a gradient, the parameters of its pass.
  Cuts behind;
  bool is_gradient = false;
};

/// Records that the user's program has read a tensor, and got `count` elements of `dtype`.
void note_read(const Tensor& tensor, std::string_view reader, DType dtype, const void* elements,
               std::size_t count, Caller at);

/// The history of a constant that the program makes from a number, or from elements. The history is
/// empty unless the numbers match a recent read.
History history_of_number(double number);
History history_of_elements(const Array& array);

/// The Returned entries that a call's outputs inherit from its inputs. `has_floats` is whether any
/// output has a floating type.
ReturnedValues pass_on_returned(const Call& call, bool has_floats);

}  // namespace weft::detail
