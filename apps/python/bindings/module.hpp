#pragma once

// The parts of the module `weft._C`, in the order in which they are bound.

#include "apps/python/bindings/casters.hpp"

namespace weft::python {

using TensorClass = nb::class_<Tensor>;

void bind_source(nb::module_& module);
/// `dtype`, `Dim` and `Place`.
void bind_types(nb::module_& module);
void bind_report(nb::module_& module);
TensorClass bind_tensor(nb::module_& module);
void bind_indexing(TensorClass& tensor);
void bind_arrays(nb::module_& module, TensorClass& tensor);
void bind_autograd(nb::module_& module, TensorClass& tensor);
void bind_backward_future(nb::module_& module, TensorClass& tensor);
void bind_ops(nb::module_& module, TensorClass& tensor);
void bind_plan(nb::module_& module);

// In driver/.
void bind_datasets(nb::module_& module);
void bind_cluster(nb::module_& module);
/// Modules and optimisers.
void bind_modules(nb::module_& module);
void bind_site(nb::module_& module);
void bind_job(nb::module_& module);
void bind_evaluate(nb::module_& module);
void bind_coordinator_client(nb::module_& module);
void bind_parallel(nb::module_& module);

}  // namespace weft::python
