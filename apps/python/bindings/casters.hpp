#pragma once

// How Weft's values convert to and from Python's. Every file of the bindings includes this one, so
// that they all convert alike.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <weft/tensor.hpp>

namespace weft::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Python's `weft.Dim`. A fixed length is an int there.
struct FreeDim {
  Dim dim;
};

/// An argument such as `stride` or `dim`: one integer, or several.
struct Ints {
  std::vector<std::int64_t> values;

  /// One value for each of `count` axes. A single value stands for all. Throws for other counts.
  std::vector<std::int64_t> each(std::size_t count) const;
};

/// A `device` argument: a Place, a Node, "cpu", "home" or a GPU at home such as "cuda:0".
struct Where {
  Place given;
  std::string name;  ///< If not empty, this stands in place of `given`.

  /// Throws if the name is not that of a device.
  Place place() const;
};

// These give nothing, and leave no Python error set, if `source` is something else.
std::optional<Dim> load_dim(nb::handle source) noexcept;
std::optional<Shape> load_shape(nb::handle source) noexcept;
std::optional<Ints> load_ints(nb::handle source) noexcept;
std::optional<Operand> load_operand(nb::handle source) noexcept;
std::optional<Where> load_where(nb::handle source) noexcept;

nb::handle to_python(const Dim& dim) noexcept;
nb::handle to_python(const Shape& shape) noexcept;

/// A type caster that is made of one of the functions above.
template <class T, std::optional<T> (*load)(nb::handle) noexcept>
struct Caster {
  using Value = T;
  template <class U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle source, std::uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    value = load(source);
    return value.has_value();
  }
  static nb::handle from_cpp(const T& from, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) noexcept {
    return to_python(from);
  }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

}  // namespace weft::python

// NOLINTBEGIN(readability-identifier-naming): the names are nanobind's.
namespace nanobind::detail {

template <>
struct type_caster<weft::Dim> : weft::python::Caster<weft::Dim, weft::python::load_dim> {
  static constexpr auto Name = const_name("int | ") + const_name<weft::python::FreeDim>();
};

template <>
struct type_caster<weft::Shape> : weft::python::Caster<weft::Shape, weft::python::load_shape> {
  static constexpr auto Name = io_name("collections.abc.Sequence[", "tuple[") +
                               type_caster<weft::Dim>::Name + io_name("]", ", ...]");
};

template <>
struct type_caster<weft::python::Ints>
    : weft::python::Caster<weft::python::Ints, weft::python::load_ints> {
  static constexpr auto Name = const_name("int | collections.abc.Sequence[int]");
};

template <>
struct type_caster<weft::Operand>
    : weft::python::Caster<weft::Operand, weft::python::load_operand> {
  static constexpr auto Name =
      const_name<weft::Tensor>() + const_name(" | float | ") + const_name<weft::python::FreeDim>();
};

template <>
struct type_caster<weft::python::Where>
    : weft::python::Caster<weft::python::Where, weft::python::load_where> {
  static constexpr auto Name = const_name<weft::Place>() + const_name(" | str");
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
