// Tensor.backward_async, and the future that it returns.

#include <chrono>
#include <weft/autograd.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

class BackwardFuture {
 public:
  explicit BackwardFuture(std::future<BackwardReport> pass) : pass_(std::move(pass)) {}
  BackwardFuture(const BackwardFuture&) = delete;
  BackwardFuture& operator=(const BackwardFuture&) = delete;
  /// Waits for the pass.
  ~BackwardFuture() {
    const WithoutGil released;
    pass_ = {};
  }

  bool done() const { return is_ready(std::chrono::milliseconds(0)); }

  BackwardReport wait() const {
    while (!is_ready(std::chrono::milliseconds(50))) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    return pass_.get();
  }

 private:
  bool is_ready(std::chrono::milliseconds patience) const {
    const WithoutGil released;
    return pass_.wait_for(patience) == std::future_status::ready;
  }

  std::shared_future<BackwardReport> pass_;
};

}  // namespace

void bind_backward_future(nb::module_& module, TensorClass& tensor) {
  using Tensors = std::vector<Tensor>;
  nb::class_<BackwardFuture>(module, "BackwardFuture",
                             "A pass of backward_async. Dropping it waits for the pass.")
      .def("done", &BackwardFuture::done, "Whether the pass has ended.")
      .def("wait", &BackwardFuture::wait,
           "Waits for the pass, and returns its report or raises its BackwardError.");
  tensor.def(
      "backward_async",
      [](const Tensor& x, const std::optional<Tensor>& gradient, bool retain_graph, bool strict,
         const std::optional<Tensors>& parameters, bool check_values) {
        std::future<BackwardReport> pass;
        {
          const CallScope call;
          pass = x.backward_async({gradient ? Tensors{*gradient} : Tensors(), retain_graph, strict,
                                   parameters, check_values});
        }
        return new BackwardFuture(std::move(pass));
      },
      "gradient"_a = nb::none(), "retain_graph"_a = false, nb::kw_only(), "strict"_a = false,
      "parameters"_a = nb::none(), "check_values"_a = false, nb::rv_policy::take_ownership,
      "Starts backward(), and returns while the nodes compute it.");
}

}  // namespace weft::python
