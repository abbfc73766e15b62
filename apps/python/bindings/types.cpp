#include <fmt/core.h>

#include <functional>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

void bind_dtype(nb::module_& module) {
  nb::enum_<DType> dtype(module, "dtype", "The type of a tensor's elements.");
  // Every type that the library has.
  for (int number = 0; size_of(static_cast<DType>(number)) > 0; ++number) {
    const auto type = static_cast<DType>(number);
    dtype.value(std::string(to_string(type)).c_str(), type);
  }
  const auto name = [](DType type) { return fmt::format("weft.{}", to_string(type)); };
  dtype.def("__repr__", name).def("__str__", name);
  dtype.def_prop_ro("is_floating_point", [](DType type) { return is_floating(type); });
  dtype.def_prop_ro("itemsize", [](DType type) { return size_of(type); });
}

template <class Operation>
void bind_arithmetic(nb::class_<FreeDim>& dim, const char* name, const char* reflected) {
  using Function = Dim (*)(const FreeDim&, const Dim&);
  const Function forward = [](const FreeDim& a, const Dim& b) { return Operation()(a.dim, b); };
  const Function reverse = [](const FreeDim& a, const Dim& b) { return Operation()(b, a.dim); };
  dim.def(name, forward, nb::is_operator(), Guard());
  dim.def(reflected, reverse, nb::is_operator(), Guard());
}

void bind_dim(nb::module_& module) {
  nb::class_<FreeDim> dim(
      module, "Dim",
      "A free length of a plan, which gets its value when the plan runs. It works in shapes and "
      "as a number beside a tensor. Turning it into an int raises an Error.");
  bind_arithmetic<std::plus<Dim>>(dim, "__add__", "__radd__");
  bind_arithmetic<std::minus<Dim>>(dim, "__sub__", "__rsub__");
  bind_arithmetic<std::multiplies<Dim>>(dim, "__mul__", "__rmul__");
  bind_arithmetic<std::divides<Dim>>(dim, "__floordiv__", "__rfloordiv__");
  const auto integer = [](const FreeDim& a) { return std::int64_t{a.dim}; };
  dim.def(
         "__neg__", [](const FreeDim& a) { return -a.dim; }, Guard())
      .def("__index__", integer, Guard())
      .def(
          "__bool__", [=](const FreeDim& a) { return integer(a) != 0; }, Guard())
      .def("__eq__", [](const FreeDim& a, nb::handle b) { return load_dim(b) == a.dim; })
      .def("__hash__", [](const FreeDim& a) { return nb::hash(to_text(to_string(a.dim))); })
      .def("__repr__", [](const FreeDim& a) { return to_string(a.dim); });
  module.attr("batch") = FreeDim{batch};
  module.def(
      "free_length", [](std::string_view name) { return FreeDim{free_length(name)}; }, "name"_a,
      Guard(), "A free length such as \"sequence\". Axes with the same name have the same length.");
}

void bind_place(nb::module_& module) {
  nb::class_<Place>(module, "Place", "Where a tensor lives: a node, or home, and a device.")
      .def(nb::init<>())
      .def_prop_ro("node", [](const Place& place) { return to_text(place.node()); })
      .def_prop_ro("device", [](const Place& place) { return to_string(place.device()); })
      .def_prop_ro("is_home", &Place::is_home)
      .def("__eq__",
           [](const Place& a, nb::handle b) {
             return nb::isinstance<Place>(b) && a == nb::cast<const Place&>(b);
           })
      .def("__hash__", [](const Place& place) { return nb::hash(to_text(to_string(place))); })
      .def("__repr__", printed<Place>);
}

}  // namespace

void bind_types(nb::module_& module) {
  bind_dtype(module);
  bind_dim(module);
  bind_place(module);
}

}  // namespace weft::python
