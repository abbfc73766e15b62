// Arrays to and from other libraries, by DLPack. Both ways copy: Weft's values are immutable, and
// DLPack cannot stop the other side from writing.

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <cstring>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

using Code = nb::dlpack::dtype_code;
using ForeignArray = nb::ndarray<nb::ro>;

nb::dlpack::dtype dlpack_type(DType dtype) {
  const std::string_view name = to_string(dtype);
  const Code code = name.starts_with("float")    ? Code::Float
                    : name.starts_with("bfloat") ? Code::Bfloat
                    : name.starts_with("int")    ? Code::Int
                    : name.starts_with("uint")   ? Code::UInt
                                                 : Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// The elements in row-major order.
std::vector<std::byte> gather_elements(const ForeignArray& array) {
  const std::size_t size = array.itemsize();
  std::vector<std::byte> bytes(array.nbytes());
  std::vector<std::size_t> position(array.ndim());
  const auto* from = static_cast<const std::byte*>(array.data());
  for (std::size_t done = 0; done < bytes.size(); done += size) {
    std::memcpy(&bytes[done], from, size);
    for (std::size_t axis = array.ndim(); axis-- > 0;) {
      const std::int64_t stride = array.stride(axis) * static_cast<std::int64_t>(size);
      if (++position[axis] < array.shape(axis)) {
        from += stride;
        break;
      }
      from -= stride * static_cast<std::int64_t>(std::exchange(position[axis], 0) - 1);
    }
  }
  return bytes;
}

bool is_row_major(const ForeignArray& array) {
  std::int64_t stride = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0; stride *= array.shape_ptr()[axis]) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return false;
  }
  return true;
}

template <class Integer>
std::optional<Tensor> widened(const ForeignArray& array, const Shape& shape) {
  if (array.dtype() != nb::dtype<Integer>()) return {};
  const std::vector<std::byte> bytes = gather_elements(array);
  const auto* first = reinterpret_cast<const Integer*>(bytes.data());
  return tensor(std::vector<std::int64_t>(first, first + array.size()), shape);
}

Tensor from_dlpack(const ForeignArray& array) {
  if (array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    fail("the array is not in the CPU's memory; move it there first, as with `.cpu()`");
  }
  const Shape shape(std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()));
  for (int number = 0; size_of(static_cast<DType>(number)) > 0; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (array.dtype() != dlpack_type(dtype)) continue;
    if (!is_row_major(array)) return from_bytes(gather_elements(array), dtype, shape);
    return from_bytes({static_cast<const std::byte*>(array.data()), array.nbytes()}, dtype, shape);
  }
  for (const auto widen : {widened<std::int8_t>, widened<std::int16_t>, widened<std::int32_t>,
                           widened<std::uint16_t>, widened<std::uint32_t>}) {
    if (auto wide = widen(array, shape)) return *wide;
  }
  fail("Weft has no type for this array's elements; convert them to float32 or int64 first");
}

template <class Framework>
nb::object exported(const Tensor& x) {
  using Bytes = std::vector<std::byte>;
  auto bytes = std::make_unique<Bytes>();
  {
    const CallScope call;
    *bytes = to_bytes(x);
    bytes->reserve(1);  // An empty array needs an address too.
  }
  std::vector<std::size_t> shape;
  for (const Dim& length : x.shape()) shape.push_back(static_cast<std::size_t>(length.factor()));
  void* data = bytes->data();
  const nb::capsule owner(bytes.release(), [](void* p) noexcept { delete static_cast<Bytes*>(p); });
  return nb::cast(nb::ndarray<Framework>(data, shape.size(), shape.data(), owner, nullptr,
                                         dlpack_type(x.dtype()), nb::device::cpu::value));
}

nb::object to_numpy(const Tensor& x) {
  if (dlpack_type(x.dtype()).code == static_cast<std::uint8_t>(Code::Bfloat)) {
    fail("NumPy has no bfloat16; convert the tensor with `.float()` first");
  }
  return exported<nb::numpy>(x);
}

void refuse_sharing(nb::handle copy, PyObject* error) {
  if (!copy.is(Py_False)) return;
  PyErr_SetString(error, "a Weft tensor is immutable, so it cannot share its memory");
  throw nb::python_error();
}

}  // namespace

void bind_arrays(nb::module_& module, TensorClass& tensor) {
  module.def("_from_dlpack", from_dlpack, "array"_a, Guard(),
             nb::sig("def _from_dlpack(array: object) -> Tensor"));
  tensor.def("numpy", to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
             "A copy of the elements. Waits.");
  tensor.def(
      "tolist", [](const Tensor& x) -> nb::object { return to_numpy(x).attr("tolist")(); },
      nb::sig("def tolist(self) -> typing.Any"));
  tensor.def(
      "__array__",
      [](const Tensor& x, nb::handle dtype, nb::handle copy) -> nb::object {
        refuse_sharing(copy, PyExc_ValueError);
        return dtype.is_none() ? to_numpy(x) : to_numpy(x).attr("astype")(dtype);
      },
      "dtype"_a = nb::none(), "copy"_a = nb::none());
  tensor.def("__dlpack__", [](const Tensor& x, const nb::kwargs& options) -> nb::object {
    refuse_sharing(options.attr("pop")("copy", nb::none()), PyExc_BufferError);
    return exported<nb::array_api>(x).attr("__dlpack__")(**options);
  });
  tensor.def("__dlpack_device__", [](const Tensor&) { return std::pair(1, 0); });
  // NumPy then leaves `numpy.float32(2) * x` to the tensor, and refuses `x + array`, whose result
  // would silently leave the graph.
  tensor.attr("__array_ufunc__") = nb::none();
}

}  // namespace weft::python
