#include "apps/python/bindings/module.hpp"

#include <weft/parallel.hpp>
#include <weft/version.hpp>

#include "apps/python/bindings/call.hpp"

namespace weft::python {
namespace {

/// Sets the Python error to a class of weft/_errors.py.
template <class... More>
void raise(const char* type, const Error& error, const More&... more) {
  const nb::object made =
      nb::module_::import_("weft._errors").attr(type)(to_text(error.what()), more...);
  PyErr_SetObject(made.type().ptr(), made.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    const std::exception_ptr interruption = take_interruption();
    std::rethrow_exception(interruption ? interruption : thrown);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const NodeLostError& error) {
    raise("NodeLostError", error, BackwardReport(error.report()));
  } catch (const BackwardError& error) {
    raise("BackwardError", error, BackwardReport(error.report()));
  } catch (const Error& error) {
    raise("Error", error);
  }
}

}  // namespace
}  // namespace weft::python

NB_MODULE(_C, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace weft::python;
  // Objects that a daemon thread or a traceback still holds at exit are not leaks.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("_version", weft::version);

  bind_source(module);
  bind_types(module);
  bind_report(module);
  TensorClass tensor = bind_tensor(module);
  bind_indexing(tensor);
  bind_arrays(module, tensor);
  bind_autograd(module, tensor);
  bind_backward_future(module, tensor);
  bind_ops(module, tensor);
  // Last, since in the type stubs it hides the class `dtype` from the methods that follow it.
  tensor.def_prop_ro("dtype", &weft::Tensor::dtype);
  bind_plan(module);
  bind_datasets(module);
  bind_cluster(module);
  bind_modules(module);
  bind_site(module);
  bind_job(module);
  bind_evaluate(module);
  bind_coordinator_client(module);
  bind_parallel(module);
}
