// `tensor[...]`, with integers, slices, None, an ellipsis and at most one tensor of indices.

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <weft/ops.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

struct Subscript {
  enum class Kind : std::uint8_t { integer, range, new_axis, ellipsis, tensor };

  Kind kind = Kind::range;
  Dim start = 0;
  Dim stop = std::numeric_limits<std::int64_t>::max();
  std::int64_t step = 1;
  Tensor indices;
};
using Kind = Subscript::Kind;

Dim length_of(nb::handle value) {
  if (const auto length = load_dim(value)) return *length;
  fail(fmt::format("a tensor cannot be indexed by a {}", nb::inst_name(value).c_str()));
}

Subscript read_subscript(nb::handle item) {
  if (item.is_none()) return {Kind::new_axis};
  if (item.is(nb::ellipsis())) return {Kind::ellipsis};
  if (nb::isinstance<Tensor>(item)) {
    return {.kind = Kind::tensor, .indices = nb::cast<Tensor>(item)};
  }
  if (!nb::isinstance<nb::slice>(item)) return {Kind::integer, length_of(item)};
  Subscript range;
  if (const nb::object start = item.attr("start"); !start.is_none()) range.start = length_of(start);
  if (const nb::object stop = item.attr("stop"); !stop.is_none()) range.stop = length_of(stop);
  if (const nb::object step = item.attr("step"); !step.is_none()) range.step = length_of(step);
  if (range.step < 1) fail("a slice's step must be at least 1");
  return range;
}

Tensor take_range(const Tensor& x, std::int64_t axis, const Subscript& range) {
  const bool is_whole = range.start == Dim(0) && range.stop == Subscript().stop;
  Tensor part = is_whole ? x : slice(x, axis, range.start, range.stop);
  if (range.step == 1) return part;
  const Dim count = (part.size(axis) + (range.step - 1)) / range.step;
  return index_select(part, axis, arange(count, x.place()) * range.step);
}

Tensor take_indices(const Tensor& x, std::int64_t axis, const Tensor& indices) {
  if (indices.dtype() != DType::int64) {
    fail("a tensor of indices must be int64; in place of a mask, use weft.where");
  }
  const Tensor flat = reshape(indices, {indices.numel()});
  const Shape before = x.shape();
  Shape after;
  for (std::size_t i = 0; i < before.rank(); ++i) {
    for (const Dim& length : std::cmp_equal(i, axis) ? indices.shape() : Shape{before[i]}) {
      after.push_back(length);
    }
  }
  return reshape(index_select(x, axis, where(lt(flat, 0), flat + x.size(axis), flat)), after);
}

Tensor subscripted(const Tensor& x, const nb::handle key) {
  std::vector<Subscript> subscripts;
  for (const nb::handle item : PyTuple_Check(key.ptr()) ? nb::tuple(key) : nb::make_tuple(key)) {
    subscripts.push_back(read_subscript(item));
  }
  const auto count = [&](Kind kind) {
    return std::ranges::count(subscripts, kind, &Subscript::kind);
  };
  const std::int64_t spare = static_cast<std::int64_t>(x.rank()) - count(Kind::integer) -
                             count(Kind::range) - count(Kind::tensor);
  if (spare < 0) fail(fmt::format("too many indices for the shape {}", to_string(x.shape())));
  if (count(Kind::ellipsis) > 1 || count(Kind::tensor) > 1) {
    fail("an index can have one ellipsis and one tensor at most");
  }

  const CallScope call;
  Tensor result = x;
  std::int64_t axis = 0;
  for (const Subscript& subscript : subscripts) {
    switch (subscript.kind) {
      case Kind::integer: result = select(result, axis, subscript.start); break;
      case Kind::range: result = take_range(result, axis++, subscript); break;
      case Kind::new_axis: result = unsqueeze(result, axis++); break;
      case Kind::ellipsis: axis += spare; break;
      case Kind::tensor:
        result = take_indices(result, axis, subscript.indices);
        axis += static_cast<std::int64_t>(subscript.indices.rank());
        break;
    }
  }
  return result;
}

}  // namespace

void bind_indexing(TensorClass& tensor) {
  tensor.def("__getitem__", subscripted, "key"_a.none());
  tensor.def("__setitem__", [](const Tensor&, nb::handle, nb::handle) {
    fail("a part of a tensor cannot be changed; build the new value with `cat` or `where`");
  });
  tensor.def(
      "__iter__",
      [](const Tensor& x) {
        std::vector<Tensor> rows;
        {
          const CallScope call;
          for (std::int64_t i = 0; i < std::int64_t{x.size(0)}; ++i)
            rows.push_back(select(x, 0, i));
        }
        return nb::iter(nb::cast(rows));
      },
      nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"));
}

}  // namespace weft::python
