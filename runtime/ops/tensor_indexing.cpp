// Indexing by tensors, and other functions that are composed of gather and scatter.

#include <algorithm>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

/// `positions`, after a look-up that fails for one that is not below `length`, or is negative.
Tensor checked_positions(const Tensor& positions, const Dim& length) {
  const Tensor list = shaped(positions, {positions.numel()});
  return shaped(index_select(arange(length, positions.place()), 0, list), positions.shape());
}

/// Turns indices along several axes into one index along a single axis, into which those are
/// merged.
class MergedAxes {
 public:
  MergedAxes(const Check& check, const Shape& shape, const TensorIndices& indices) {
    check(indices.size() <= shape.rank(), "{} has fewer axes than there are indices", shape);
    Integers indexed;
    for (std::int64_t i = 0; i < rank_of(shape); ++i) {
      (i < std::ssize(indices) && indices[i] ? indexed : order_).push_back(i);
    }
    check(!indexed.empty(), "needs at least one index");
    // As in NumPy, indexed axes that are not adjacent go to the front.
    axis = indexed.back() - indexed.front() < std::ssize(indexed) ? indexed.front() : 0;
    order_.insert(order_.begin() + axis, indexed.begin(), indexed.end());
    for (const std::int64_t i : order_) permuted_.push_back(shape[i]);

    for (const std::int64_t i : indexed) {
      const Tensor given = indices[i].value_or(Tensor());
      check(given.dtype() == DType::int64, "an index must be int64, and is {}", spec_of(given));
      Tensor own = where(lt(given, 0), given + shape[i], given);
      // Once they are merged, a position past the end of one axis could be a valid one.
      if (indexed.size() > 1) own = checked_positions(own, shape[i]);
      check(!index.defined() || common_shape(index.shape(), own.shape()).has_value(),
            "the index {} cannot be broadcast with those before it", own.shape());
      index = index.defined() ? index * shape[i] + own : own;
    }
    const std::size_t stop = axis + indexed.size();
    merged_ = spliced(permuted_, axis, stop, {part_of(permuted_, axis, stop).numel()});
    picked = spliced(permuted_, axis, stop, index.shape());
    index = shaped(index, {index.numel()});
  }

  Tensor merge(const Tensor& x) const {
    return shaped(std::ranges::is_sorted(order_) ? x : permute(x, order_), merged_);
  }

  Tensor restore(const Tensor& merged) const {
    const Tensor x = reshape(merged, permuted_);
    Integers inverse(order_.size());
    for (std::int64_t i = 0; i < std::ssize(order_); ++i) inverse[order_[i]] = i;
    return std::ranges::is_sorted(order_) ? x : permute(x, inverse);
  }

  std::int64_t axis = 0;  ///< The merged axis.
  Tensor index;           ///< The positions along it, as a list.
  Shape picked;           ///< The shape of x[indices].

 private:
  Integers order_;
  Shape permuted_;
  Shape merged_;
};

Tensor scatter_op(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
                  bool adds) {
  if (adds && x.dtype() == DType::boolean && values.dtype() == DType::boolean) {
    return ne(scatter_op(x.to(DType::int64), axis, index, values.to(DType::int64), true), 0);
  }
  return apply(Op::scatter, {x, index, values}, {axis, std::int64_t{adds ? 1 : 0}});
}

Tensor scatter_elements(const Check& check, const Tensor& x, std::int64_t axis, const Tensor& index,
                        Tensor values, bool adds) {
  const Frame frame(check.at);
  const Shape shape = index.shape();
  axis = check.axis(axis, x.shape());
  check(shape.rank() == x.rank() && values.rank() == x.rank(),
        "the index {} and the values {} need as many axes as {}", shape, values.shape(), x.shape());
  for (std::int64_t i = 0; i < rank_of(shape); ++i) values = first_along(values, i, shape[i]);
  if (with_length(shape, axis, x.size(axis)) == x.shape()) {
    return scatter_op(x, axis, index, values, adds);
  }
  // The index covers only the start of some other axis.
  TensorIndices indices;
  for (std::int64_t i = 0; i < rank_of(shape); ++i) {
    const Shape line = with_length(Integers(shape.rank(), 1), i, shape[i]);
    indices.emplace_back(i == axis ? checked_positions(index, x.size(axis))
                                   : reshape(arange(shape[i], x.place()), line));
  }
  return index_put(x, indices, values, adds);
}

/// For each element of the matrices of `x`, its column less its row.
Tensor diagonals(const Check& check, const Tensor& x) {
  check(x.rank() >= 2, "needs matrices, and got {}", x.shape());
  const Tensor rows = unsqueeze(arange(x.size(-2), x.place()), 1);
  return arange(x.size(-1), x.place()) - rows;
}

}  // namespace

Tensor index(const Tensor& x, const TensorIndices& indices, Caller at) {
  const Frame frame(at);
  const MergedAxes axes({"index", at}, x.shape(), indices);
  return reshape(index_select(axes.merge(x), axes.axis, axes.index), axes.picked);
}

Tensor index_put(const Tensor& x, const TensorIndices& indices, const Tensor& values,
                 bool accumulate, Caller at) {
  const Frame frame(at);
  const Check check{"index_put", at};
  const MergedAxes axes(check, x.shape(), indices);
  check(common_shape(values.shape(), axes.picked) == axes.picked,
        "the values {} cannot be broadcast to {}", values.shape(), axes.picked);
  const Tensor table = axes.merge(x);
  const Tensor slices = reshape(broadcast_to(values, axes.picked),
                                with_length(table.shape(), axes.axis, axes.index.size(0)));
  return axes.restore(scatter_op(table, axes.axis, axes.index, slices, accumulate));
}

Tensor scatter(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
               Caller at) {
  return scatter_elements({"scatter", at}, x, axis, index, values, false);
}

Tensor scatter_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
                   Caller at) {
  return scatter_elements({"scatter_add", at}, x, axis, index, values, true);
}

Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& values,
                 Caller at) {
  const Frame frame(at);
  const Check check{"index_add", at};
  check(index.rank() == 1, "the index must have one axis, and is {}", index.shape());
  return scatter_op(x, check.axis(axis, x.shape()), index, values, true);
}

Tensor one_hot(const Tensor& labels, Dim classes, Caller at) {
  const Frame frame(at);
  const Check check{"one_hot", at};
  check(labels.dtype() == DType::int64, "the labels must be int64, and are {}", labels.dtype());
  check(classes.factor() > 0, "the number of classes must be above 0, and is {}", classes);
  const Tensor column = unsqueeze(checked_positions(labels, classes), -1);
  return eq(column, arange(classes, labels.place())).to(DType::int64);
}

Tensor flip(const Tensor& x, const std::vector<std::int64_t>& axes, Caller at) {
  const Frame frame(at);
  Tensor result = reshape(x, x.shape());
  for (const std::int64_t axis : axes) {
    const Dim length = x.size(Check{"flip", at}.axis(axis, x.shape()));
    result = index_select(result, axis, length - arange(length, x.place()) - 1);
  }
  return result;
}

Tensor repeat(const Tensor& x, const Shape& counts, Caller at) {
  const Frame frame(at);
  Check{"repeat", at}(counts.rank() >= x.rank(), "needs a count for each axis of {}", x.shape());
  Tensor result = reshape(x, spliced(x.shape(), 0, 0, Integers(counts.rank() - x.rank(), 1)));
  for (std::size_t i = 0; i < counts.rank(); ++i) {
    if (counts[i] == one) continue;
    const Shape shape = result.shape();
    const Dim outer = part_of(shape, 0, i).numel();
    const Dim inner = part_of(shape, i, shape.rank()).numel();
    result = broadcast_to(reshape(result, {outer, 1, inner}), {outer, counts[i], inner});
    result = reshape(result, with_length(shape, i, shape[i] * counts[i]));
  }
  return result;
}

Tensor tril(const Tensor& x, const Operand& diagonal, Caller at) {
  const Frame frame(at);
  const Tensor kept = le(diagonals({"tril", at}, x), diagonal);
  return where(kept, x, zeros({}, x.dtype(), x.place()));
}

Tensor triu(const Tensor& x, const Operand& diagonal, Caller at) {
  const Frame frame(at);
  const Tensor kept = ge(diagonals({"triu", at}, x), diagonal);
  return where(kept, x, zeros({}, x.dtype(), x.place()));
}

}  // namespace weft
