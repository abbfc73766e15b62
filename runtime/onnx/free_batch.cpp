#include "runtime/onnx/free_batch.hpp"

namespace weft::onnx {
namespace {

/// The axis whose length is a multiple of the batch size. Returns the rank if there is none.
std::int64_t free_axis(const Shape& shape) {
  return std::ranges::find_if_not(shape, &Dim::is_fixed) - shape.begin();
}

/// The stride of an axis, in elements.
std::int64_t stride(const Shape& shape, std::int64_t axis) {
  return part_of(shape, axis + 1, shape.rank()).numel();
}

/// The distance from the start of one row of the batch to the start of the next, in elements.
std::int64_t row_stride(const Value& value) {
  const Shape shape = value.tensor.shape();
  const std::int64_t axis = free_axis(shape);
  return stride(shape, axis) * (value.row_length > 0 ? value.row_length : shape[axis].factor());
}

bool has_rows(const Value& value) {
  return value.row_length > 0;
}

/// The smaller tensor of which an input is a broadcast, if that is known, and otherwise the input
/// itself.
Tensor without_repeats(const Conversion& s, std::size_t input) {
  const Value& value = s.inputs[input];
  if (value.unexpanded.defined()) return value.unexpanded;
  if (value.kind != Value::Kind::constant) return s.in(input);
  const Eagerly eagerly;
  return is_uniform(value.tensor) ? amax(value.tensor) : value.tensor;
}

void spread(Conversion& s, std::size_t input, std::int64_t axis) {
  if (!s.has(input) || s.inputs[input].kind == Value::Kind::lengths) return;
  const Shape shape = s.in(input).shape();
  if (!shape.is_fixed() || axis >= rank_of(shape) || shape[axis] != *s.graph.exported_batch) return;
  s.inputs[input] = {broadcast_to(without_repeats(s, input), with_length(shape, axis, batch))};
}

/// Whether an op that keeps the number of rows still mixes them, by working along the batch axis.
bool works_along_rows(Conversion& s) {
  const std::string& op = s.node.op;
  const bool normalizes = op == "Softmax" || op == "LogSoftmax";
  static const std::set<std::string_view> along_axes{"CumSum",    "Gather",  "GatherElements",
                                                     "GatherND",  "Scatter", "ScatterElements",
                                                     "ScatterND", "TopK",    "Trilu"};
  if (!normalizes && !along_axes.contains(op)) return false;
  if (!has_rows(s.value(0))) return false;
  const Shape shape = s.in().shape();
  if (op.ends_with("ND")) return true;
  if (op == "CumSum") return free_axis(shape) == from_front(s.integers(1).at(0), rank_of(shape));
  if (op == "Trilu") return free_axis(shape) >= rank_of(shape) - 2;
  if (normalizes && s.graph.opset < 13) return free_axis(shape) >= s.axis(1);
  return free_axis(shape) == s.axis(normalizes || op == "TopK" ? -1 : 0);
}

}  // namespace

void broadcast_to_batch(Conversion& s) {
  const std::string& op = s.node.op;
  const auto first = std::ranges::find_if(s.inputs, has_rows);
  if (first == s.inputs.end() || !first->tensor.defined()) return;
  const std::int64_t axis = free_axis(first->tensor.shape());
  if (op == "Concat" && axis != s.axis({})) {
    for (std::size_t input = 0; input < s.inputs.size(); ++input) spread(s, input, axis);
  } else if (is_recurrent(s.node)) {
    for (const std::size_t input : {5, 6}) spread(s, input, axis);
  }
}

Shape reshaped_with_rows(const Conversion& s, Shape target) {
  const Shape from = s.in().shape();
  if (from.numel().degree() != 1 || !target.is_fixed()) return target;
  const std::int64_t rows = *s.graph.exported_batch;
  const std::int64_t count = from.numel().at(rows);
  if (const auto* open = std::ranges::find(target, Dim(-1)); open != target.end()) {
    const std::int64_t rest = -target.numel();
    require(rest > 0, "beside a -1, the lengths of {} must be positive", target);
    target[open - target.begin()] = count / rest;
  }
  require(count > 0 && target.numel() == count, "{} does not fit {}", from, target);

  // Choose the target axis that holds the rows. If the model was exported with several rows, at
  // most one axis can hold them whole. With a single row, several axes fit. Then prefer an axis of
  // length 1, and otherwise an axis that is not the last, as in time * batch or batch * heads.
  const std::int64_t step = row_stride(s.value(0));
  std::optional<std::int64_t> chosen;
  for (std::int64_t axis = 0; axis < rank_of(target); ++axis) {
    const std::int64_t inner = stride(target, axis);
    const std::int64_t length = target[axis];
    if (step % inner != 0 || inner * length % (step * rows) != 0) continue;
    if (!chosen || length == 1 || axis + 1 < rank_of(target)) chosen = axis;
    if (length == 1) break;
  }
  require(chosen.has_value(), "{} cuts through the rows of {}", target, from);
  return with_length(target, *chosen, batch * (target[*chosen].factor() / rows));
}

Shape expanded_with_rows(const Conversion& s, Shape target) {
  const Shape from = s.in().shape();
  for (std::size_t back = 1; back <= std::min(from.rank(), target.rank()); ++back) {
    const Dim length = from[from.rank() - back];
    Dim& wanted = target[target.rank() - back];
    if (wanted == Dim(length.at(*s.graph.exported_batch))) wanted = length;
  }
  return target;
}

void track_batch_axis(Conversion& s, std::vector<Value>& outputs) {
  if (s.node.op == "Expand" && s.value(0).kind != Value::Kind::lengths) {
    outputs[0].unexpanded = s.in();
  }
  const auto first = std::ranges::find_if(s.inputs, has_rows);
  if (first == s.inputs.end() || reads_only_shape(s.node)) return;
  const auto agrees = [&](const Value& v) {
    return !has_rows(v) || v.row_length == first->row_length;
  };
  constexpr const char* mixes = "it mixes the rows";
  require(std::ranges::all_of(s.inputs, agrees) && !works_along_rows(s), mixes);
  for (Value& output : outputs) {
    output.row_length = first->row_length;
    if (!output.tensor.defined()) continue;
    const Shape shape = output.tensor.shape();
    require(shape.numel().degree() == 1 && shape.numel() != Dim(0), mixes);
    if (s.node.op != "Reshape" && s.node.op != "Flatten") continue;
    const std::int64_t axis = free_axis(shape);
    const std::int64_t step = row_stride(*first);
    output.row_length = step / stride(shape, axis);
    require(step % stride(shape, axis) == 0 && shape[axis].factor() % output.row_length == 0,
            mixes);
  }
}

}  // namespace weft::onnx
