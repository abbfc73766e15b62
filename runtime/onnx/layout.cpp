// ONNX's ops that make tensors, or rearrange their elements.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "runtime/onnx/conversion.hpp"
#include "runtime/onnx/free_batch.hpp"

namespace weft::onnx {
namespace {

Integers first_axes(std::int64_t count) {
  Integers axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor constant_node(Conversion& s) {
  if (const auto value = s.find<Tensor>("value")) return *value;
  if (const auto value = s.find<Integers>("value_ints")) return tensor(*value);
  if (const auto value = s.find<std::int64_t>("value_int")) return tensor(Integers{*value}, {});
  if (const auto value = s.find<std::vector<double>>("value_floats")) {
    return tensor(*value).to(DType::float32);
  }
  const auto value = s.find<double>("value_float");
  support(value.has_value(), "a constant that is not a tensor of numbers");
  return full({}, *value);
}

Tensor constant_of_shape(Conversion& s) {
  const Shape shape = shape_from(s.dims(0));
  const auto value = s.find<Tensor>("value");
  return value ? broadcast_to(reshape(*value, {}), shape) : zeros(shape);
}

Tensor range(Conversion& s) {
  s.ignore("stash_type");  // It concerns only floats of 16 bits.
  const double delta = s.number(2);
  if (s.setting(0).kind == Value::Kind::lengths || s.setting(1).kind == Value::Kind::lengths) {
    const Dim first = s.dims(0).at(0);
    const Dim limit = s.dims(1).at(0);
    if (first == Dim(0) && delta == 1) return arange(limit);
    support((first.has_named_length() || limit.has_named_length()) && delta >= 1,
            "a range up to the batch size, other than 0, 1, 2 and so on,");
    const std::int64_t step = s.integers(2).at(0);
    return arange((limit - first + (step - 1)) / step) * step + first;
  }
  const double start = s.number(0);
  const double count = std::ceil((s.number(1) - start) / delta);
  require(count < 0x1p53, "the range has no end");
  const Tensor steps = arange(static_cast<std::int64_t>(std::max(count, 0.0)));
  return steps.to(s.in(0).dtype()) * reshape(s.in(2), {}) + reshape(s.in(0), {});
}

/// A list that is an attribute before `opset`, and an input from then on.
Dims list_of(Conversion& s, std::int64_t opset, std::size_t input, const std::string& attribute) {
  if (s.graph.opset >= opset || s.has(input)) return s.dims(input);
  const auto numbers = s.find<Integers>(attribute);
  require(numbers.has_value(), "the attribute {} is missing", attribute);
  return {numbers->begin(), numbers->end()};
}

/// Like list_of, for a list that may not depend on a free length.
Integers integers_of(Conversion& s, std::int64_t opset, std::size_t input,
                     const std::string& attribute) {
  if (s.graph.opset >= opset || s.has(input)) return s.integers(input);
  const Dims numbers = list_of(s, opset, input, attribute);
  return {numbers.begin(), numbers.end()};
}

Tensor concat(Conversion& s) {
  return cat(s.all(), s.axis(s.graph.opset < 4 ? std::optional(1) : std::nullopt));
}

Tensor reshape_node(Conversion& s) {
  const Tensor x = s.in();
  Shape shape = shape_from(list_of(s, 5, 1, "shape"));
  const bool copies = !s.flag("allowzero");
  for (std::size_t i = 0; i < std::min(shape.rank(), x.rank()); ++i) {
    if (copies && shape[i] == Dim(0)) shape[i] = x.shape()[i];
  }
  return reshape(x, s.graph.exported_batch ? reshaped_with_rows(s, shape) : shape);
}

Tensor flatten_node(Conversion& s) {
  const Shape shape = s.in().shape();
  const std::int64_t axis = s.integer("axis", 1) == rank_of(shape) ? rank_of(shape) : s.axis(1);
  return reshape(s.in(),
                 {part_of(shape, 0, axis).numel(), part_of(shape, axis, shape.rank()).numel()});
}

Tensor squeeze_node(Conversion& s) {
  const Shape from = s.in().shape();
  const Integers axes = from_front(s.integers(1, "axes"), rank_of(from));
  Shape shape;
  for (std::int64_t i = 0; i < rank_of(from); ++i) {
    const bool goes = axes.empty() ? from[i] == one : std::ranges::binary_search(axes, i);
    require(!goes || from[i] == one, "axis {} of {} is not of length 1", i, from);
    if (!goes) shape.push_back(from[i]);
  }
  return reshape(s.in(), shape);
}

Tensor unsqueeze_node(Conversion& s) {
  Shape shape = s.in().shape();
  const Integers axes = s.integers(1, "axes");
  for (const std::int64_t axis : from_front(axes, rank_of(shape) + std::ssize(axes))) {
    shape = spliced(shape, axis, axis, {1});
  }
  return reshape(s.in(), shape);
}

Tensor transpose_node(Conversion& s) {
  Integers reversed(s.in().rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return permute(s.in(), s.find<Integers>("perm").value_or(reversed));
}

Tensor expand(Conversion& s) {
  Shape given = shape_from(s.dims(1));
  if (s.graph.exported_batch) given = expanded_with_rows(s, given);
  const auto shape = detail::common_shape(s.in().shape(), given);
  require(shape.has_value(), "{} cannot be expanded to {}", s.in().shape(), given);
  return broadcast_to(s.in(), *shape);
}

Tensor tile(Conversion& s) {
  support(s.graph.opset >= 6, "its form before opset 6");
  const Tensor x = s.in();
  const Dims repeats = s.dims(1);
  require(repeats.size() == x.rank(), "needs a count for each axis of {}", x.shape());
  return repeat(x, shape_from(repeats));
}

Tensor slice_axis(const Tensor& x, std::int64_t axis, Dim start, Dim end, std::int64_t step) {
  if (x.size(axis).has_named_length() || start.has_named_length() || end.has_named_length()) {
    const bool flips =
        step == -1 && start == Dim(-1) && end.is_fixed() && end.factor() <= -INT32_MAX;
    if (flips) return index_select(x, axis, x.size(axis) - 1 - arange(x.size(axis)));
    support(step > 0, "a negative step along a free length");
    Tensor part = slice(x, axis, start, end);
    if (step == 1) return part;
    return index_select(part, axis, arange((part.size(axis) - 1) / step + 1) * step);
  }
  // Exporters write the largest int32 or int64 for "to the end".
  const bool to_end = end == x.size(axis) || (end.is_fixed() && end.factor() >= INT32_MAX);
  if (!x.size(axis).is_fixed()) {
    support(start == Dim(0) && to_end && step == 1,
            "slicing an axis that depends on the batch size");
    return x;
  }
  if (step == 1) return slice(x, axis, std::int64_t{start}, std::int64_t{end});
  require(step != 0, "a step is 0");
  const std::int64_t length = x.size(axis);
  if (length == 0) return x;
  step = std::clamp(step, -length, length);
  const auto clamped = [&](std::int64_t i, std::int64_t least) {
    return std::clamp(i < 0 ? i + length : i, least, step > 0 ? length : length - 1);
  };
  const std::int64_t first = clamped(start, 0);
  const std::int64_t span = step > 0 ? clamped(end, 0) - first : first - clamped(end, -1);
  const std::int64_t count = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
  return index_select(x, axis, arange(count) * step + first);
}

Tensor slice_node(Conversion& s) {
  Tensor x = s.in();
  const Dims starts = list_of(s, 10, 1, "starts");
  const Dims ends = list_of(s, 10, 2, "ends");
  const bool has_axes = s.has(3) || (s.graph.opset < 10 && s.node.attributes.contains("axes"));
  const Integers axes = has_axes ? integers_of(s, 10, 3, "axes") : first_axes(std::ssize(starts));
  const Integers steps = s.has(4) ? s.integers(4) : Integers(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in number");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    x = slice_axis(x, from_front(axes[i], rank_of(x.shape())), starts[i], ends[i], steps[i]);
  }
  return x;
}

Tensor split_node(Conversion& s) {
  const Tensor x = s.in();
  const std::int64_t axis = s.axis(0);
  const std::int64_t length = x.size(axis);
  const std::int64_t count = std::ssize(s.node.outputs);
  require(s.integer("num_outputs", count) == count, "num_outputs is not its number of outputs");
  Integers sizes = s.integers(1, "split");
  if (sizes.empty()) {
    const std::int64_t each = (length + count - 1) / count;
    for (std::int64_t i = 0; i < count; ++i) {
      sizes.push_back(std::clamp<std::int64_t>(length - i * each, 0, each));
    }
  }
  const std::vector<Tensor> parts = split_with_sizes(x, sizes, axis);
  s.more.assign(parts.begin() + 1, parts.end());
  return parts[0];
}

Tensor split_to_sequence(Conversion& s) {
  const std::int64_t axis = s.axis(0);
  const bool keeps_axis = s.flag("keepdims", true) || s.has(1);
  const Integers sizes = s.has(1) ? s.integers(1) : Integers{1};
  std::vector<Tensor> parts = s.has(1) && s.in(1).rank() > 0 ? split_with_sizes(s.in(), sizes, axis)
                                                             : split(s.in(), sizes[0], axis);
  if (!keeps_axis) {
    for (Tensor& part : parts) part = squeeze(part, axis);
  }
  s.sequence = std::make_shared<const std::vector<Tensor>>(std::move(parts));
  return {};
}

Tensor sequence_at(Conversion& s) {
  const Integers position = s.integers(1);
  require(s.inputs[0].sequence != nullptr, "needs a sequence");
  const std::vector<Tensor>& sequence = *s.inputs[0].sequence;
  const std::int64_t count = std::ssize(sequence);
  require(position.size() == 1 && position[0] >= -count && position[0] < count,
          "{} is no position in a sequence of {}", position, count);
  return sequence[position[0] < 0 ? position[0] + count : position[0]];
}

/// For each element of `index`, how often its value occurs in `index`. The values are less than
/// `length`.
Tensor frequencies(const Tensor& index, std::int64_t length, DType dtype) {
  const Tensor list = shaped(index, {index.numel()});
  const Tensor counts =
      detail::apply(Op::scatter_add, {ones(list.shape(), dtype), list}, {std::int64_t{0}, length});
  return shaped(index_select(counts, 0, list), index.shape());
}

/// PyTorch's embedding, whose options change only the gradient.
Tensor look_up(const Conversion& s, const Tensor& index) {
  const Tensor table = s.in();
  const Training& options = s.node.training;
  Tensor rows = embedding(index, table);
  if (!is_floating(rows.dtype())) return rows;
  if (options.scales_by_frequency && s.training) {
    const Tensor counts = frequencies(index, table.size(0), rows.dtype());
    const Tensor fixed = detach(rows);
    rows = fixed + (rows - fixed) / unsqueeze(counts, -1);
  }
  if (!options.padding_index) return rows;
  return where(unsqueeze(eq(index, *options.padding_index), -1), detach(rows), rows);
}

Tensor gather_node(Conversion& s) {
  const Tensor x = s.in();
  const std::int64_t axis = s.axis(0);
  const bool is_table = axis == 0 && x.rank() == 2;
  if (is_table && s.node.training.padding_index) return look_up(s, positions(s, axis));
  const Shape shape = spliced(x.shape(), axis, axis + 1, s.value(1).tensor.shape());
  if (s.value(1).kind == Value::Kind::constant && s.in(1).numel() == one &&
      x.size(axis).is_fixed()) {
    return shaped(select(x, axis, s.integers(1)[0]), shape);
  }
  const Tensor index = positions(s, axis);
  if (is_table) return look_up(s, index);
  return shaped(index_select(x, axis, shaped(index, {index.numel()})), shape);
}

Tensor gather_elements(Conversion& s) {
  Tensor x = s.in();
  const std::int64_t axis = s.axis(0);
  const Tensor index = positions(s, axis);
  require(index.rank() == x.rank(), "the indices need as many axes as {}", x.shape());
  for (std::int64_t i = 0; i < rank_of(x.shape()); ++i) {
    if (i != axis && index.size(i) != x.size(i)) x = slice(x, i, 0, index.size(i));
  }
  return gather(x, axis, index);
}

/// Takes the negative paddings off an axis, and leaves in `before` and `after` what is to be added.
Tensor cropped(const Tensor& x, std::int64_t axis, std::int64_t& before, std::int64_t& after) {
  constexpr std::int64_t most = std::int64_t{1} << 44U;
  support(x.size(axis).is_fixed(), "cropping an axis that depends on the batch size");
  const std::int64_t length = x.size(axis);
  require(std::min(before, after) >= -most && std::max(before, after) <= most &&
              length + before + after >= 0,
          "axis {} of {} cannot be padded by {} and {}", axis, x.shape(), before, after);
  const std::int64_t start = std::max<std::int64_t>(-before, 0);
  const std::int64_t stop = length + std::min<std::int64_t>(after, 0);
  if (start > stop) {
    after += length + std::exchange(before, 0);
    return slice(x, axis, 0, 0);
  }
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  return slice(x, axis, start, stop);
}

Tensor pad_node(Conversion& s) {
  using enum PadOptions::Mode;
  const std::map<std::string, PadOptions::Mode> modes{
      {"constant", constant}, {"reflect", reflect}, {"edge", replicate}, {"wrap", circular}};
  const std::string mode = s.text("mode", "constant");
  support(modes.contains(mode), "the mode " + mode);
  const std::int64_t rank = rank_of(s.in().shape());
  const Integers axes = s.has(3) ? s.integers(3) : first_axes(rank);
  const Integers pads = integers_of(s, 11, 1, s.graph.opset < 2 ? "paddings" : "pads");
  require(pads.size() == 2 * axes.size(), "needs two paddings for each axis");
  const double value = s.has(2) ? s.number(2) : s.graph.opset < 11 ? s.real("value", 0) : 0;

  // Unlike Weft's pad, ONNX's crops first, and then reflects or wraps what is left.
  Tensor x = s.in();
  Integers amounts(2 * rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = from_front(axes[i], rank);
    std::int64_t& before = amounts[2 * (rank - 1 - axis)];
    std::int64_t& after = amounts[2 * (rank - 1 - axis) + 1];
    before = pads[i];
    after = pads[i + axes.size()];
    if (before < 0 || after < 0) x = cropped(x, axis, before, after);
  }
  return pad(x, amounts, {modes.at(mode), value});
}

/// The newer exporter masks an attention with the lowest finite number, which unlike PyTorch's
/// minus infinity lets a fully masked query attend to every key.
Tensor where_node(Conversion& s) {
  const Value& other = s.value(2);
  const bool masks = s.follows(Training::Rule::attention_mask) &&
                     other.kind == Value::Kind::constant && other.tensor.numel() == one &&
                     s.number(2) <= std::numeric_limits<float>::lowest() &&
                     is_floating(other.tensor.dtype());
  if (!masks) return where(s.in(0), s.in(1), s.in(2));
  const double lowest = -std::numeric_limits<double>::infinity();
  return where(s.in(0), s.in(1), full(other.tensor.shape(), lowest, other.tensor.dtype()));
}

Tensor trilu(Conversion& s) {
  const Operand k = s.has(1) ? Operand(reshape(s.in(1), {})) : Operand(0);
  return s.flag("upper", true) ? triu(s.in(), k) : tril(s.in(), k);
}

}  // namespace

Converters layout_ops() {
  return {
      {"Concat", {concat, 0, Converter::every}},
      {"Constant", {constant_node}},
      {"ConstantOfShape", {constant_of_shape, 0b1}},
      {"Expand", {expand, 0b10, 0b1}},
      {"Flatten", {flatten_node, 0, 0b1}},
      {"Gather", {gather_node, 0, 0b1}},
      {"GatherElements", {gather_elements, 0, 0b1}},
      {"Identity", {[](Conversion& s) { return s.in(); }, 0, 0b1}},
      {"Pad", {pad_node, 0b1110}},
      {"Range", {range, 0b111}},
      {"Reshape", {reshape_node, 0b10, 0b1}},
      {"SequenceAt", {sequence_at, 0b10}},
      {"Shape", {}},
      {"Size", {}},
      {"Slice", {slice_node, 0b11110, 0b1}},
      {"Split", {split_node, 0b10, 0b1}},
      {"SplitToSequence", {.convert = split_to_sequence, .settings = 0b10, .is_layer = true}},
      {"Squeeze", {squeeze_node, 0b10, 0b1}},
      {"Tile", {tile, 0b10, 0b1}},
      {"Transpose", {transpose_node, 0, 0b1}},
      {"Trilu", {trilu}},
      {"Unsqueeze", {unsqueeze_node, 0b10, 0b1}},
      {"Where", {where_node, 0, 0b110}},
  };
}

}  // namespace weft::onnx
