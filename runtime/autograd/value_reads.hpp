#pragma once

// Values that leave the graph through item(), values() or grad(), and how one is recognised when it
// comes back. Thread-safe.

#include <cstddef>
#include <string_view>
#include <weft/interceptor.hpp>

#include "runtime/autograd/detached_parameters.hpp"
#include "runtime/ir/array.hpp"

namespace weft::detail {

/// A value that is used as if a gradient could pass through it.
struct Returned {
  OriginRef read;
  Cuts behind;  ///< The calls that the read hid or, for a gradient, the parameters of its pass.
  bool is_gradient = false;
};

/// The program has read a tensor, and got `count` elements of `dtype`.
void note_read(const Tensor& tensor, std::string_view reader, DType dtype, const void* elements,
               std::size_t count, Caller at);

/// The history of a constant that the program makes from a number, or from elements. It is empty
/// unless they were read from a tensor.
History history_of_number(double number);
History history_of_elements(const Array& array);

/// The returned values of a call's inputs that its outputs inherit. `has_floats` is whether any
/// output has a floating type.
ReturnedValues pass_on_returned(const Call& call, bool has_floats);

}  // namespace weft::detail
