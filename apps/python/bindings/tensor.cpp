#include <weft/ops.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

template <class T>
T read_item(const Tensor& x) {
  const CallScope call;
  return x.item<T>();
}

nb::object item(const Tensor& x) {
  if (x.dtype() == DType::boolean) return nb::bool_(read_item<bool>(x));
  if (x.dtype() == DType::int64 || x.dtype() == DType::uint8) {
    return nb::int_(read_item<std::int64_t>(x));
  }
  return nb::float_(read_item<double>(x));
}

using Change = Tensor& (Tensor::*)(const Operand&)&;

void bind_in_place(TensorClass& tensor, std::initializer_list<const char*> names, Change change) {
  for (const char* name : names) {
    tensor.def(
        name, [change](Tensor& x, const Operand& other) -> Tensor& { return (x.*change)(other); },
        "other"_a, nb::rv_policy::none, Guard());
  }
}

}  // namespace

TensorClass bind_tensor(nb::module_& module) {
  TensorClass tensor(module, "Tensor", nb::is_weak_referenceable(), nb::is_final(),
                     "An n-dimensional array, at home or on a node. Values never change, and "
                     "there are no views: an in-place op gives the tensor a new value.");
  tensor.def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("device", &Tensor::place)
      .def_prop_ro("name", &Tensor::name, "A parameter's or buffer's name; otherwise empty.")
      .def("dim", &Tensor::rank)
      .def("size", &Tensor::shape)
      .def(
          "size", [](const Tensor& x, std::int64_t dim) { return x.size(dim); }, "dim"_a, Guard())
      .def(
          "numel", [](const Tensor& x) { return x.numel(); }, Guard())
      .def(
          "__len__", [](const Tensor& x) { return std::int64_t{x.size(0)}; }, Guard())
      .def("is_floating_point", [](const Tensor& x) { return is_floating(x.dtype()); })
      .def("item", item, nb::sig("def item(self) -> typing.Any"), "The only element. Waits.")
      .def("__float__", read_item<double>)
      .def("__int__", [](const Tensor& x) { return nb::int_(item(x)); })
      .def("__bool__", read_item<bool>)
      .def("__format__",
           [](const Tensor& x, const nb::str& format) {
             const nb::object shown = nb::len(format) > 0 ? item(x) : printed(x);
             return nb::str(shown.attr("__format__")(format));
           })
      .def("__hash__", [](const Tensor& x) { return reinterpret_cast<std::intptr_t>(&x); })
      .def("__repr__", printed<Tensor>);

  tensor.def(
      "to", [](const Tensor& x, DType dtype) { return x.to(dtype); }, "dtype"_a.noconvert(),
      Guard());
  tensor.def(
      "to",
      [](const Tensor& x, const Where& device, std::optional<DType> dtype) {
        return x.to(dtype.value_or(x.dtype())).to(device.place());
      },
      "device"_a, "dtype"_a = nb::none(), Guard(), "A copy that gradients flow back through.");
  tensor.def("cpu", [](const Tensor& x) { return x.to(Place()); }, Guard(), "A copy at home.");

  bind_in_place(tensor, {"assign", "copy_"}, &Tensor::assign);
  bind_in_place(tensor, {"__iadd__", "add_"}, &Tensor::operator+=);
  bind_in_place(tensor, {"__isub__", "sub_"}, &Tensor::operator-=);
  bind_in_place(tensor, {"__imul__", "mul_"}, &Tensor::operator*=);
  bind_in_place(tensor, {"__itruediv__", "div_"}, &Tensor::operator/=);

  module.def(
      "parameter",
      [](std::string name, const Tensor& value, bool requires_grad) {
        return (requires_grad ? parameter : frozen_parameter)(std::move(name), value, Caller());
      },
      "name"_a, "value"_a, "requires_grad"_a = true, Guard(),
      "A new trainable tensor with the value and place of `value`, and none of its history.");
  module.def("buffer", buffer, "name"_a, "value"_a, Guard(),
             "The same for state that is saved with a model but not trained.");
  return tensor;
}

}  // namespace weft::python
