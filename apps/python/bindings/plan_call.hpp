#pragma once

// The arguments and results of plans and modules.

#include <weft/plan.hpp>

#include "apps/python/bindings/casters.hpp"

namespace weft::python {

/// The tensors for the ports, from arguments by position or name. Other arrays are converted.
std::vector<Tensor> arguments_for(const std::vector<Port>& ports, const nb::args& positional,
                                  const nb::kwargs& named);
nb::object one_or_tuple(const std::vector<Tensor>& outputs);

/// A state dict of any library's arrays.
Weights as_weights(nb::handle state_dict);
/// A state dict of PyTorch tensors if PyTorch has been imported, or else of Weft's.
nb::object for_caller(const Weights& weights);

}  // namespace weft::python
