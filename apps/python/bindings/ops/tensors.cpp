// Making tensors, and the ops that work element by element, change the layout or reduce axes.

#include <weft/functional.hpp>

#include "apps/python/bindings/ops/op_table.hpp"

namespace weft::python {
namespace {

using MaybeType = std::optional<DType>;
using MaybeWhere = const std::optional<Where>&;

Place place_or_home(MaybeWhere device) {
  return device ? device->place() : Place();
}

/// `(2, 3)` or `((2, 3),)`, as PyTorch takes a shape.
Shape shape_of(const nb::args& lengths) {
  const auto shape = load_shape(lengths.size() == 1 ? nb::handle(lengths[0]) : nb::handle(lengths));
  if (!shape) fail("a shape is made of at most 8 integers or free lengths");
  return *shape;
}

DType type_of(Value number) {
  const auto* scalar = std::get_if<Scalar>(&number.value);
  if (scalar == nullptr) fail("the value to fill with must be a number, and not a tensor");
  if (std::holds_alternative<bool>(*scalar)) return DType::boolean;
  return std::holds_alternative<double>(*scalar) ? DType::float32 : DType::int64;
}

void bind_filled(OpTable& ops, const char* name,
                 Tensor (*make)(const Shape&, DType, const Place&, Caller)) {
  ops.module().def(
      name,
      [make](const nb::args& size, MaybeType dtype, MaybeWhere device) {
        const Shape shape = shape_of(size);
        const CallScope call;
        return make(shape, dtype.value_or(DType::float32), place_or_home(device), Caller());
      },
      "size"_a, "dtype"_a = nb::none(), "device"_a = nb::none());
}

/// A method that takes a shape as one argument or as several.
void bind_shaped(OpTable& ops, const char* name, Tensor (*op)(In, const Shape&)) {
  ops.tensor().def(name, [op](In x, const nb::args& lengths) {
    const Shape shape = shape_of(lengths);
    const CallScope call;
    return op(x, shape);
  });
}

Tensor expand(In x, const Shape& lengths) {
  Shape shape = lengths;
  for (std::size_t back = 1; back <= std::min(x.rank(), shape.rank()); ++back) {
    Dim& length = shape[shape.rank() - back];
    if (length == Dim(-1)) length = x.shape()[x.rank() - back];
  }
  return broadcast_to(x, shape);
}

Tensor flatten_range(In x, Int first, Int last) {
  const auto rank = static_cast<Int>(x.rank());
  if (last == -1 || last == rank - 1) return flatten(x, first);
  x.size(first), x.size(last);  // These check the axes.
  first = (first + rank) % rank;
  last = (last + rank) % rank;
  if (first > last) fail("flatten: start_dim comes after end_dim");
  Shape shape;
  for (Int axis = 0; axis < rank; ++axis) {
    if (axis <= first || axis > last) {
      shape.push_back(x.size(axis));
    } else {
      shape[shape.rank() - 1] = shape[shape.rank() - 1] * x.size(axis);
    }
  }
  return reshape(x, shape);
}

Tensor squeeze_axes(In x, std::optional<Int> dim) {
  if (dim) return squeeze(x, *dim);
  Shape shape;
  for (const Dim& length : x.shape()) {
    if (length != Dim(1)) shape.push_back(length);
  }
  return reshape(x, shape);
}

template <Tensor (*op)(Value, Value)>
void bind_operator(OpTable& ops, const char* name, const char* special, const char* reflected) {
  ops.method(name, op, "other"_a);
  ops.only_method(special, op, nb::is_operator());
  if (reflected == nullptr) return;
  ops.only_method(reflected, [](Value a, Value b) { return op(b, a); }, nb::is_operator());
}

template <Tensor (*all)(In, Caller), Tensor (*one)(In, Int, bool, Caller),
          Tensor (*several)(In, const Axes&, bool, Caller)>
void bind_reduction(OpTable& ops, const char* name) {
  const auto reduce = [](In x, MaybeInts dim, bool keepdim) {
    const Axes axes = dim ? dim->values : Axes();
    if (axes.size() == 1) return one(x, axes[0], keepdim, Caller());
    return axes.empty() && !keepdim ? all(x, Caller()) : several(x, axes, keepdim, Caller());
  };
  ops.method(name, reduce, "dim"_a = nb::none(), "keepdim"_a = false);
}

template <Tensor (*find)(In, Int, bool, Caller)>
void bind_position(OpTable& ops, const char* name) {
  const auto position = [](In x, std::optional<Int> dim, bool keepdim) {
    if (dim) return find(x, *dim, keepdim, Caller());
    const Tensor found = find(flatten(x), 0, false, Caller());
    return keepdim ? reshape(found, std::vector<Int>(x.rank(), 1)) : found;
  };
  ops.method(name, position, "dim"_a = nb::none(), "keepdim"_a = false);
}

}  // namespace

void bind_creation(OpTable& ops) {
  bind_filled(ops, "zeros", zeros);
  bind_filled(ops, "ones", ones);
  bind_filled(ops, "rand", rand);
  bind_filled(ops, "randn", randn);
  ops.function(
      "full",
      [](const Shape& size, Value number, MaybeType dtype, MaybeWhere device) {
        return full(size, number, dtype.value_or(type_of(number)), place_or_home(device));
      },
      "size"_a, "fill_value"_a, "dtype"_a = nb::none(), "device"_a = nb::none());
  ops.function("zeros_like", zeros_like, "input"_a);
  ops.function("ones_like", ones_like, "input"_a);
  ops.function(
      "arange",
      [](const Dim& end, MaybeType dtype, MaybeWhere device) {
        return arange(end, place_or_home(device)).to(dtype.value_or(DType::int64));
      },
      "end"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
  ops.function("manual_seed", manual_seed, "seed"_a);
  ops.function("get_rng_state", get_rng_state);
  ops.function("set_rng_state", set_rng_state, "new_state"_a);
}

void bind_elementwise(OpTable& ops) {
  using Unary = std::pair<const char*, Tensor (*)(In, Caller)>;
  for (const auto& [name, op] : std::initializer_list<Unary>{{"detach", detach},
                                                             {"abs", abs},
                                                             {"sign", sign},
                                                             {"floor", floor},
                                                             {"ceil", ceil},
                                                             {"trunc", trunc},
                                                             {"round", round},
                                                             {"relu", relu},
                                                             {"exp", exp},
                                                             {"log", log},
                                                             {"sqrt", sqrt},
                                                             {"tanh", tanh},
                                                             {"sigmoid", sigmoid},
                                                             {"sin", sin},
                                                             {"cos", cos},
                                                             {"erf", erf},
                                                             {"atan", atan},
                                                             {"log1p", log1p}}) {
    ops.method(name, op);
  }
  ops.method("neg", [](In x) { return -x; });
  ops.only_method("__neg__", [](In x) { return -x; });
  ops.only_method("__abs__", [](In x) { return abs(x); });

  bind_operator<operator+ >(ops, "add", "__add__", "__radd__");
  bind_operator<operator- >(ops, "sub", "__sub__", "__rsub__");
  bind_operator<operator*>(ops, "mul", "__mul__", "__rmul__");
  bind_operator<operator/ >(ops, "div", "__truediv__", "__rtruediv__");
  bind_operator<floor_divide>(ops, "floor_divide", "__floordiv__", "__rfloordiv__");
  bind_operator<remainder>(ops, "remainder", "__mod__", "__rmod__");
  bind_operator<eq>(ops, "eq", "__eq__", nullptr);
  bind_operator<ne>(ops, "ne", "__ne__", nullptr);
  bind_operator<lt>(ops, "lt", "__lt__", nullptr);
  bind_operator<le>(ops, "le", "__le__", nullptr);
  bind_operator<gt>(ops, "gt", "__gt__", nullptr);
  bind_operator<ge>(ops, "ge", "__ge__", nullptr);
  const auto power = [](Value base, Value exponent) { return pow(base, exponent); };
  ops.method("pow", power, "exponent"_a);
  ops.only_method("__pow__", power, nb::is_operator());
  ops.only_method("__rpow__", [](Value a, Value b) { return pow(b, a); }, nb::is_operator());
  ops.method("maximum", maximum, "other"_a);
  ops.method("minimum", minimum, "other"_a);
  ops.function("where", where, "condition"_a, "input"_a, "other"_a);
  ops.method("clamp", clamp, "min"_a = nb::none(), "max"_a = nb::none());
}

void bind_layout(OpTable& ops) {
  ops.function("reshape", reshape, "input"_a, "shape"_a);
  for (const char* name : {"reshape", "view"}) {
    bind_shaped(ops, name, [](In x, const Shape& shape) { return reshape(x, shape); });
  }
  ops.function("permute", permute, "input"_a, "dims"_a);
  bind_shaped(ops, "permute", [](In x, const Shape& axes) {
    return permute(x, std::vector<Int>(axes.begin(), axes.end()));
  });
  bind_shaped(ops, "expand", expand);
  ops.method("broadcast_to", expand, "size"_a);
  ops.method("flatten", flatten_range, "start_dim"_a = 0, "end_dim"_a = -1);
  ops.method("squeeze", squeeze_axes, "dim"_a = nb::none());
  ops.method("unsqueeze", unsqueeze, "dim"_a);
  ops.method("transpose", transpose, "dim0"_a, "dim1"_a);
  ops.only_method("contiguous", [](In x) { return x; });
  ops.tensor().def_prop_ro("T", [](In x) {
    const CallScope call;
    if (x.rank() > 2) fail("T is for a matrix; use transpose or permute");
    return x.rank() < 2 ? x : transpose(x, 0, 1);
  });
  ops.function("slice", slice, "input"_a, "dim"_a, "start"_a, "end"_a);
  ops.method("narrow", narrow, "dim"_a, "start"_a, "length"_a);
  ops.method("select", weft::select, "dim"_a, "index"_a);
  ops.function("cat", cat, "tensors"_a, "dim"_a = 0);
  ops.function("stack", stack, "tensors"_a, "dim"_a = 0);
  ops.method("flip", [](In x, const Ints& axes) { return flip(x, axes.values); }, "dims"_a);
  bind_shaped(ops, "repeat", [](In x, const Shape& counts) { return repeat(x, counts); });
  ops.method("tril", tril, "diagonal"_a = 0);
  ops.method("triu", triu, "diagonal"_a = 0);
  ops.function("check_length", check_length, "input"_a, "length"_a, "least"_a, "most"_a);
  ops.method("split", split, "split_size_or_sections"_a, "dim"_a = 0);
  ops.method("split", split_with_sizes, "split_size_or_sections"_a, "dim"_a = 0);
  ops.method("split_with_sizes", split_with_sizes, "split_sizes"_a, "dim"_a = 0);
  ops.function(
      "pad",
      [](In x, const std::vector<Int>& amounts, std::string_view mode,
         std::optional<double> value) {
        const auto chosen = choose("mode", mode, {"constant", "reflect", "replicate", "circular"});
        return pad(x, amounts, {static_cast<PadOptions::Mode>(chosen), value.value_or(0)});
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none());
}

void bind_index_ops(OpTable& ops) {
  ops.method("gather", gather, "dim"_a, "index"_a);
  ops.method("index_select", index_select, "dim"_a, "index"_a);
  ops.function("index", weft::index, "input"_a, "indices"_a);
  ops.method("index_put", index_put, "indices"_a, "values"_a, "accumulate"_a = false);
  ops.method("scatter", scatter, "dim"_a, "index"_a, "src"_a);
  ops.method("scatter_add", scatter_add, "dim"_a, "index"_a, "src"_a);
  ops.method("index_add", index_add, "dim"_a, "index"_a, "source"_a);
  ops.function("one_hot", one_hot, "tensor"_a, "num_classes"_a);
  ops.method("argsort", argsort, "dim"_a = -1, "descending"_a = false);
  ops.method(
      "sort",
      [](In x, Int dim, bool descending) {
        const auto [values, indices] = sort(x, dim, descending);
        return std::pair(values, indices);
      },
      "dim"_a = -1, "descending"_a = false);
  ops.method(
      "topk",
      [](In x, const Dim& k, Int dim, bool largest) {
        const auto [values, indices] = topk(x, k, dim, largest);
        return std::pair(values, indices);
      },
      "k"_a, "dim"_a = -1, "largest"_a = true);
}

void bind_reductions(OpTable& ops) {
  ops.method("cumsum", cumsum, "dim"_a);
  ops.method("cumprod", cumprod, "dim"_a);
  ops.method("logcumsumexp", logcumsumexp, "dim"_a);
  ops.method(
      "logsumexp",
      [](In x, const Ints& dim, bool keepdim) { return logsumexp(x, dim.values, keepdim); },
      "dim"_a, "keepdim"_a = false);
  bind_reduction<sum, sum, sum>(ops, "sum");
  bind_reduction<mean, mean, mean>(ops, "mean");
  bind_reduction<amax, amax, amax>(ops, "amax");
  bind_reduction<amin, amin, amin>(ops, "amin");
  bind_position<argmax>(ops, "argmax");
  bind_position<argmin>(ops, "argmin");
  ops.method(
      "var",
      [](In x, MaybeInts dim, double correction, bool keepdim) {
        return var(x, dim ? dim->values : Axes(), keepdim, correction);
      },
      "dim"_a = nb::none(), nb::kw_only(), "correction"_a = 1.0, "keepdim"_a = false);
  ops.method("softmax", softmax, "dim"_a);
  ops.method("log_softmax", log_softmax, "dim"_a);
}

}  // namespace weft::python
