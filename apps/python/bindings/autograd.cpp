#include <weft/autograd.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

using Tensors = std::vector<Tensor>;

/// Lets Python's `with` open and close a scope of the library. Each thread has its own scopes.
template <class Scope>
void bind_scope(nb::module_& module, const char* name) {
  module.def(
      name,
      [](bool enter) {
        thread_local std::vector<std::unique_ptr<Scope>> open;
        if (enter) {
          open.push_back(std::make_unique<Scope>());
        } else if (!open.empty()) {
          open.pop_back();
        }
      },
      "enter"_a);
}

}  // namespace

void bind_autograd(nb::module_& module, TensorClass& tensor) {
  bind_scope<NoGrad>(module, "_no_grad");
  bind_scope<CheckFinite>(module, "_check_finite");

  tensor.def_prop_rw("requires_grad", &Tensor::requires_grad, &Tensor::set_requires_grad)
      .def(
          "requires_grad_",
          [](Tensor& x, bool requires_grad) -> Tensor& {
            x.set_requires_grad(requires_grad);
            return x;
          },
          "requires_grad"_a = true, nb::rv_policy::none, "Unfreezes or freezes a parameter.")
      .def_prop_ro("grad_fn", &Tensor::grad_fn, "The name of the op that made this tensor.")
      .def_prop_rw(
          "grad",
          [](const Tensor& x) {
            const CallScope call;
            return x.grad();
          },
          [](Tensor& x, const std::optional<Tensor>& gradient) {
            const CallScope call;
            if (gradient) fail("a gradient can be set only to None; change it in place instead");
            x.zero_grad();
          })
      .def(
          "retain_grad", [](const Tensor& x) { x.retain_grad(); }, Guard())
      .def(
          "backward",
          [](const Tensor& x, const std::optional<Tensor>& gradient, bool retain_graph, bool strict,
             const std::optional<Tensors>& parameters, bool check_values) {
            return x.backward({gradient ? Tensors{*gradient} : Tensors(), retain_graph, strict,
                               parameters, check_values});
          },
          "gradient"_a = nb::none(), "retain_graph"_a = false, nb::kw_only(), "strict"_a = false,
          "parameters"_a = nb::none(), "check_values"_a = false, Guard(),
          "Adds to the parameters' gradients, on every node, and reports what it did not reach.");

  module.def(
      "grad",
      [](const Tensors& outputs, const Tensors& inputs, const std::optional<Tensors>& gradients,
         bool create_graph) {
        return grad(outputs, inputs, {gradients.value_or(Tensors()), create_graph});
      },
      "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), "create_graph"_a = true, Guard());
  module.def("track_grad", [](const Tensor& x) { return track_grad(x); }, "input"_a, Guard());
}

}  // namespace weft::python
