// Ops that read or write at the positions in an index tensor. The kernels check the range of each
// position.

#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

/// The shape of the result of gathering from `table`. `index` either has a position for each
/// element of the result, as in gather, or has one axis with a position for each slice, as in
/// index_select.
Shape gathered(const Shape& table, std::int64_t along, const Spec& index) {
  const std::size_t axis = require_axis(along, table);
  require(index.dtype == DType::int64, "the index must be int64, and is {}", index);
  if (index.shape.rank() == 1) return with_length(table, axis, index.shape[0]);
  require(
      index.shape.rank() == table.rank() && with_length(index.shape, axis, table[axis]) == table,
      "the index {} and {} may differ only along axis {}", index.shape, table, axis);
  return index.shape;
}

kernels::Indices indices_of(const Array& index, std::size_t axis) {
  const Shape& shape = index.spec.shape;
  if (shape.rank() == 1) return {index.data<std::int64_t>(), shape[0], {0, 1, 0}};
  const kernels::Axis own = axis_of(shape, axis, axis + 1);
  return {index.data<std::int64_t>(), own.length, {own.length * own.inner, own.inner, 1}};
}

Tensor added_to_zeros(const Tensor& values, std::int64_t axis, const Tensor& index,
                      std::int64_t length) {
  return apply(Op::scatter_add, {values, index}, {axis, length});
}

}  // namespace

Definition detail::define_gather() {
  return {
      .name = "gather",
      .min_inputs = 2,
      .fields = {{"axis", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{s.in(0).dtype, gathered(s.in(0).shape, s.integer(0), s.in(1))}};
      },
      .run =
          [](const Run& r) {
            const std::int64_t axis = r.integer(0);
            r.backend.launch(
                kernels::Gather{r.out().dtype, axis_of(r.in(0).spec.shape, axis, axis + 1),
                                indices_of(r.in(1), axis), r.in(0).data(), r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            return added_to_zeros(d.grad(), d.integer(0), d.in(1), d.in(0).size(d.integer(0)));
          },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b10,
  };
}

Tensor gather(const Tensor& x, std::int64_t axis, const Tensor& index, Caller at) {
  const Check check{"gather", at};
  check(index.rank() == x.rank(), "the index {} needs as many axes as {}", index.shape(),
        x.shape());
  axis = check.axis(axis, x.shape());
  const Frame frame(at);
  Tensor table = x;
  for (std::int64_t i = 0; i < rank_of(x.shape()); ++i) {
    const Dim length = index.shape()[i];
    if (i == axis || length == x.shape()[i]) continue;
    check(!length.is_fixed() || !x.shape()[i].is_fixed() || length.factor() < x.shape()[i].factor(),
          "the index {} may be longer than {} only along axis {}", index.shape(), x.shape(), axis);
    table = first_along(table, i, length);
  }
  return apply(Op::gather, {table, index}, {axis}, at);
}

Tensor detail::first_along(const Tensor& x, std::int64_t axis, const Dim& count) {
  const Dim length = x.shape()[axis];
  if (count == length) return x;
  if (length.is_fixed() || length.has_named_length()) return narrow(x, axis, 0, count);
  return index_select(x, axis, arange(count, x.place()));
}

Tensor index_select(const Tensor& x, std::int64_t axis, const Tensor& index, Caller at) {
  const Check check{"index_select", at};
  check(index.rank() == 1 && index.dtype() == DType::int64,
        "the index must be int64 with one axis, and is {}{}", index.dtype(), index.shape());
  return apply(Op::gather, {x, index}, {check.axis(axis, x.shape())}, at);
}

// out[i] = x[i, labels[i]]. It is a gather under another name, so that the error for a label out of
// range speaks of labels. Users reach it through nll_loss.
Definition detail::define_pick_label() {
  return {
      .name = "pick_label",
      .min_inputs = 2,
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& x = s.in(0).shape;
        require(x.rank() == 2 && s.in(1) == Spec{DType::int64, {x[0]}},
                "needs [batch, classes] and int64[batch], and got {} and {}", x, s.in(1));
        return {{s.in(0).dtype, {x[0]}}};
      },
      .run =
          [](const Run& r) {
            const kernels::Indices labels{r.in(1).data<std::int64_t>(), 1, {1, 0, 0}};
            r.backend.launch(kernels::Gather{r.out().dtype, axis_of(r.in(0).spec.shape, 1, 2),
                                             labels, r.in(0).data(), r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            const Tensor labels = unsqueeze(d.in(1), 1);
            return added_to_zeros(unsqueeze(d.grad(), 1), 1, labels, d.in(0).size(1));
          },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b10,
  };
}

// Adds values back where a gather read them: the derivative of gather.
Definition detail::define_scatter_add() {
  return {
      .name = "scatter_add",
      .min_inputs = 2,
      .fields = {{"axis", Kind::integer}, {"length", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec& values = s.in(0);
        require_floating(values);
        const Shape table =
            with_length(values.shape, require_axis(s.integer(0), values.shape), s.integer(1));
        require(gathered(table, s.integer(0), s.in(1)) == values.shape,
                "the index {} does not fit the values {}", s.in(1).shape, values.shape);
        return {{values.dtype, table}};
      },
      .run =
          [](const Run& r) {
            const std::int64_t axis = r.integer(0);
            r.backend.launch(kernels::Scatter{r.out().dtype, axis_of(r.out().shape, axis, axis + 1),
                                              indices_of(r.in(1), axis), r.in(0).data(),
                                              r.allocate()});
          },
      .derive = [](const Derivation& d,
                   std::size_t) { return apply(Op::gather, {d.grad(), d.in(1)}, {d.integer(0)}); },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b10,
  };
}

// Inputs: x, an index as for gather, and the values to assign or add at its positions in a copy of
// x.
Definition detail::define_scatter() {
  return {
      .name = "scatter",
      .min_inputs = 3,
      .fields = {{"axis", Kind::integer}, {"add", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_same_type(s.in(0), s.in(2));
        require(!require_flag(s.integer(1)) || s.in(0).dtype != DType::boolean, "cannot add bools");
        require(gathered(s.in(0).shape, s.integer(0), s.in(1)) == s.in(2).shape,
                "the index {} does not fit {} and the values {}", s.in(1).shape, s.in(0).shape,
                s.in(2).shape);
        return {s.in(0)};
      },
      .run =
          [](const Run& r) {
            const std::int64_t axis = r.integer(0);
            r.backend.launch(kernels::Scatter{r.out().dtype, axis_of(r.out().shape, axis, axis + 1),
                                              indices_of(r.in(1), axis), r.in(2).data(),
                                              r.allocate(), r.in(0).data(), r.integer(1) == 0});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            if (input == 2) return apply(Op::gather, {d.grad(), d.in(1)}, {d.integer(0)});
            if (d.integer(1) != 0) return d.grad();
            const Tensor nothing = zeros(d.in(2).shape(), d.grad().dtype(), d.grad().place());
            return apply(Op::scatter, {d.grad(), d.in(1), nothing}, d.attributes);
          },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b10,
  };
}

Definition detail::define_embedding() {
  return {
      .name = "embedding",
      .min_inputs = 2,
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec& weight = s.in(1);
        require(s.in(0).dtype == DType::int64, "the indices must be int64, and are {}", s.in(0));
        require(weight.shape.rank() == 2, "the weight must be [count, width], and is {}",
                weight.shape);
        return {{weight.dtype, spliced(weight.shape, 0, 1, s.in(0).shape)}};
      },
      .decompose = [](const Settings&, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const Tensor& indices = inputs[0];
        const Tensor& weight = inputs[1];
        const Tensor rows = index_select(weight, 0, shaped(indices, {indices.numel()}));
        return {shaped(rows, spliced(weight.shape(), 0, 1, indices.shape()))};
      },
  };
}

Tensor embedding(const Tensor& indices, const Tensor& weight, Caller at) {
  return apply(Op::embedding, {indices, weight}, {}, at);
}

}  // namespace weft
