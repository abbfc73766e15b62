#pragma once

// Calling a plan as a Python function.

#include <weft/plan.hpp>

#include "apps/python/bindings/casters.hpp"

namespace weft::python {

/// The tensors for the ports, from arguments by position or name. Other arrays are converted.
std::vector<Tensor> arguments_for(const std::vector<Port>& ports, const nb::args& positional,
                                  const nb::kwargs& named);
nb::object one_or_tuple(const std::vector<Tensor>& outputs);

}  // namespace weft::python
