#include "apps/python/bindings/casters.hpp"

#include <fmt/core.h>

#include "apps/python/bindings/call.hpp"

namespace weft::python {
namespace {

/// An int, or something like one, such as NumPy's. Not a bool.
std::optional<std::int64_t> load_integer(nb::handle source) noexcept {
  if (PyBool_Check(source.ptr()) || PyIndex_Check(source.ptr()) == 0) return {};
  const std::int64_t value = PyLong_AsLongLong(source.ptr());
  if (value != -1 || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  return {};
}

/// The items of a tuple or a list, or the one value that `source` is.
template <class T>
std::optional<std::vector<T>> load_each(nb::handle source,
                                        std::optional<T> (*load)(nb::handle) noexcept) noexcept {
  const bool is_several = PyTuple_Check(source.ptr()) || PyList_Check(source.ptr());
  std::vector<T> all;
  for (const nb::handle item : is_several ? nb::tuple(source) : nb::make_tuple(source)) {
    const std::optional<T> value = load(item);
    if (!value) return {};
    all.push_back(*value);
  }
  return all;
}

}  // namespace

std::vector<std::int64_t> Ints::each(std::size_t count) const {
  if (values.size() == count) return values;
  if (values.size() != 1) {
    fail(fmt::format("this takes one number, or one for each of {} axes, and not {}", count,
                     values.size()));
  }
  std::vector<std::int64_t> repeated(count, values[0]);
  return repeated;
}

Place Where::place() const {
  if (name.empty()) return given;
  return name == "home" ? Place() : Place(parse_device(name));
}

std::optional<Dim> load_dim(nb::handle source) noexcept {
  if (nb::isinstance<FreeDim>(source)) {
    if (!nb::inst_ready(source)) return {};
    return nb::inst_ptr<FreeDim>(source)->dim;
  }
  if (const auto length = load_integer(source)) return Dim(*length);
  return {};
}

std::optional<Shape> load_shape(nb::handle source) noexcept {
  const auto lengths = load_each(source, load_dim);
  if (!lengths || lengths->size() > Shape::max_rank) return {};
  Shape shape;
  for (const Dim& length : *lengths) shape.push_back(length);
  return shape;
}

std::optional<Ints> load_ints(nb::handle source) noexcept {
  if (auto values = load_each(source, load_integer)) return Ints{std::move(*values)};
  return {};
}

std::optional<Operand> load_operand(nb::handle source) noexcept {
  PyObject* object = source.ptr();
  if (nb::isinstance<Tensor>(source)) {
    if (!nb::inst_ready(source)) return {};
    return Operand(*nb::inst_ptr<Tensor>(source));
  }
  if (PyBool_Check(object)) return Operand(object == Py_True);
  if (PyFloat_Check(object)) return Operand(PyFloat_AS_DOUBLE(object));
  // Another library's array is refused, even if it has one element.
  if (PySequence_Check(object) != 0) return {};
  if (const auto length = load_dim(source)) {
    return length->is_fixed() ? Operand(length->factor()) : Operand(*length);
  }
  const std::string_view type = Py_TYPE(object)->tp_name;
  if (type.starts_with("numpy.bool")) return Operand(PyObject_IsTrue(object) == 1);
  if (type.starts_with("numpy.float")) return Operand(PyFloat_AsDouble(object));
  return {};
}

std::optional<Where> load_where(nb::handle source) noexcept {
  Where where;
  if (nb::try_cast(source, where.given)) return where;
  if (nb::try_cast(source, where.name) && !where.name.empty()) return where;
  return {};
}

nb::handle to_python(const Dim& dim) noexcept {
  if (dim.is_fixed()) return PyLong_FromLongLong(dim.factor());
  return nb::detail::make_caster<FreeDim>::from_cpp(FreeDim{dim}, nb::rv_policy::move, nullptr);
}

nb::handle to_python(const Shape& shape) noexcept {
  nb::object lengths = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(shape.rank())));
  for (std::size_t axis = 0; lengths && axis < shape.rank(); ++axis) {
    const nb::handle length = to_python(shape[axis]);
    if (!length) return {};
    PyTuple_SET_ITEM(lengths.ptr(), static_cast<Py_ssize_t>(axis), length.ptr());
  }
  return lengths.release();
}

}  // namespace weft::python
