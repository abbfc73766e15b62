// ONNX's ops that scatter, index by several axes, sort, or accumulate along an axis.

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {
namespace {

bool scatter_adds(Conversion& s) {
  const std::string reduction = s.text("reduction", "none");
  support(reduction == "none" || reduction == "add", "the reduction " + reduction);
  return reduction == "add";
}

Tensor scatter_elements(Conversion& s) {
  const std::int64_t axis = s.axis(0);
  return (scatter_adds(s) ? scatter_add : scatter)(s.in(0), axis, positions(s, axis), s.in(2),
                                                   Caller());
}

/// The last axis of the second input lists an index for each of several axes of the first. Those
/// follow `shared` axes that the two inputs have in common.
TensorIndices listed_indices(const Conversion& s, std::int64_t shared) {
  const Tensor list = s.in(1);
  const std::int64_t rank = rank_of(list.shape());
  require(shared >= 0 && shared < rank && shared + list.size(-1) <= rank_of(s.in().shape()),
          "the indices {} do not fit {}", list.shape(), s.in().shape());
  TensorIndices indices;
  for (std::int64_t i = 0; i < shared; ++i) {
    const Dim length = list.size(i);
    indices.emplace_back(reshape(arange(length), with_length(Integers(rank - 1, 1), i, length)));
  }
  for (std::int64_t i = 0; i < list.size(-1); ++i) indices.emplace_back(select(list, -1, i));
  return indices;
}

Tensor gather_nd(Conversion& s) {
  return index(s.in(), listed_indices(s, s.integer("batch_dims", 0)));
}

Tensor scatter_nd(Conversion& s) {
  return index_put(s.in(), listed_indices(s, 0), s.in(2), scatter_adds(s));
}

Tensor one_hot_node(Conversion& s) {
  const Dim classes = s.setting(1).tensor.dtype() == DType::int64
                          ? s.dims(1).at(0)
                          : Dim(static_cast<std::int64_t>(std::clamp(s.number(1), 0.0, 0x1p53)));
  const Tensor given = s.in(0).to(DType::int64);
  const std::int64_t rank = rank_of(given.shape()) + 1;
  const std::int64_t axis = from_front(s.integer("axis", -1), rank);
  // A label that is out of range is no error here: it has no class.
  const Tensor labels = unsqueeze(where(lt(given, 0), given + classes, given), axis);
  const Tensor is_own =
      eq(labels, reshape(arange(classes), with_length(Integers(rank, 1), axis, classes)));
  return where(is_own, select(s.in(2), 0, 1), select(s.in(2), 0, 0));
}

Tensor top_k(Conversion& s) {
  const Dims k = s.has(1) ? s.dims(1) : Dims{s.integer("k")};
  require(k.size() == 1, "needs one number as k");
  s.ignore("sorted");
  const Sorted top = topk(s.in(), k[0], s.axis(-1), s.flag("largest", true));
  s.more.push_back(top.indices);
  return top.values;
}

Tensor running_sum(Conversion& s) {
  const Integers axes = s.integers(1);
  require(axes.size() == 1, "needs one axis");
  const std::int64_t axis = from_front(axes[0], rank_of(s.in().shape()));
  const bool reverses = s.flag("reverse");
  Tensor sums = cumsum(reverses ? flip(s.in(), {axis}) : s.in(), axis);
  if (s.flag("exclusive")) {
    const Tensor first = zeros(with_length(sums.shape(), axis, 1), sums.dtype());
    sums = narrow(cat({first, sums}, axis), axis, 0, sums.size(axis));
  }
  return reverses ? flip(sums, {axis}) : sums;
}

}  // namespace

Converters indexing_ops() {
  return {
      {"CumSum", {running_sum, 0b10}},
      {"GatherND", {gather_nd}},
      {"OneHot", {one_hot_node, 0b10}},
      {"Scatter", {scatter_elements}},
      {"ScatterElements", {scatter_elements}},
      {"ScatterND", {scatter_nd}},
      {"TopK", {top_k, 0b10}},
  };
}

}  // namespace weft::onnx
