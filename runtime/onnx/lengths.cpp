// Evaluates at import the shape arithmetic that exporters emit, keeping free lengths symbolic.

#include <algorithm>

#include "runtime/onnx/conversion.hpp"
#include "runtime/tensor/free_length.hpp"

namespace weft::onnx {
namespace {

using Kind = Value::Kind;

// Anything longer is data, and not a shape.
constexpr std::int64_t longest = 64;

bool is_short(const Tensor& x) {
  return x.dtype() == DType::int64 && x.numel() <= longest;
}

Value measure(Conversion& s) {
  const Shape shape = s.value(0).tensor.shape();
  if (s.node.op == "Size") return Value::of({shape.numel()}, {});
  const std::int64_t rank = rank_of(shape);
  const auto clamped = [&](std::int64_t i) {
    return std::clamp<std::int64_t>(i < 0 ? i + rank : i, 0, rank);
  };
  const std::int64_t start = clamped(s.integer("start", 0));
  const std::int64_t end = std::max(start, clamped(s.integer("end", rank)));
  return Value::of({shape.begin() + start, shape.begin() + end}, {end - start});
}

/// Evaluates an op that only rearranges lengths. It puts the lengths in a table, runs the op on
/// their indices, and looks up the resulting indices.
std::vector<Value> rearrange(Conversion& s, const Converter& converter) {
  for (std::size_t i = 0; i < s.inputs.size(); ++i) {
    const bool fits = Converter::holds(converter.moves, i) ? is_short(s.value(i).tensor)
                                                           : s.inputs[i].kind != Kind::lengths;
    if (!fits) return {};
  }
  Dims table;
  for (std::size_t i = 0; i < s.inputs.size(); ++i) {
    if (!Converter::holds(converter.moves, i)) continue;
    const Dims lengths = s.inputs[i].dims();
    const Tensor positions = arange(lengths.size()) + table.size();
    s.inputs[i] = {reshape(positions, s.inputs[i].tensor.shape()), Kind::constant};
    table.insert(table.end(), lengths.begin(), lengths.end());
  }
  const Tensor first = converter.convert(s);
  s.more.insert(s.more.begin(), first);
  std::vector<Value> outputs;
  for (const Tensor& positions : s.more) {
    require(is_short(positions), "more than {} numbers depend on the batch size", longest);
    Dims lengths;
    for (const std::int64_t i : positions.values<std::int64_t>()) lengths.push_back(table.at(i));
    outputs.push_back(Value::of(lengths, positions.shape()));
  }
  return outputs;
}

/// Applies a binary op to two lengths, of which at least one is named. Assumes that a named length
/// is above 0, as PyTorch's exporters do.
std::optional<Dim> combine_named(const std::string& op, const Dim& a, const Dim& b) {
  if (op == "Mul") return a * b;
  if (op == "Add") return a + b;
  if (op == "Sub") return a - b;
  if (op == "Div" && a.factor() > 0 && b.is_fixed() && b.factor() > 0) return a / b;
  if (op == "Div") return detail::exact_quotient(a, b);
  if (op == "Mod" && a.factor() > 0 && b.is_fixed() && b.factor() > 0) return a - a / b * b;
  if (op == "Equal" && (a == b || (a.factor() < 0) != (b.factor() < 0))) return a == b ? 1 : 0;
  if ((op == "Max" || op == "Min") && (a - b).is_fixed()) {
    return ((a - b).factor() > 0) == (op == "Max") ? a : b;
  }
  return {};
}

/// Applies a binary op to two lengths. Returns nothing unless one Dim gives the result for every
/// batch size from 1 on.
std::optional<Dim> combine(const std::string& op, Dim a, Dim b) {
  if (a.has_named_length() || b.has_named_length()) return combine_named(op, a, b);
  const bool alike = a.degree() == b.degree() || a == Dim(0) || b == Dim(0);
  if (op == "Mul") return a * b;
  if (op == "Add" && alike) return a + b;
  if (op == "Sub" && alike) return a - b;
  if (op == "Div" && b.factor() > 0) {
    const bool exact = a.degree() >= b.degree() && a.factor() % b.factor() == 0;
    if (exact || (a.is_fixed() && b.is_fixed())) return a / b;
  }
  if (op == "Equal" && (alike || (a.factor() < 0) != (b.factor() < 0))) return a == b ? 1 : 0;
  return {};
}

std::vector<Value> combine(const Conversion& s) {
  const Tensor& a = s.value(0).tensor;
  const Tensor& b = s.value(1).tensor;
  const auto shape = detail::common_shape(a.shape(), b.shape());
  if (!is_short(a) || !is_short(b) || !shape || shape->rank() > 1 || shape->numel() == 0) return {};
  const Dims left = s.inputs[0].dims();
  const Dims right = s.inputs[1].dims();
  Dims results;
  for (std::int64_t i = 0; i < shape->numel(); ++i) {
    const auto result = combine(s.node.op, left[i % left.size()], right[i % right.size()]);
    if (!result) return {};
    results.push_back(*result);
  }
  Value value = Value::of(results, *shape);
  if (s.node.op == "Equal") value.tensor = value.tensor.to(DType::boolean);
  return {value};
}

}  // namespace

std::vector<Value> resolve_lengths(Conversion& s, const Converter& converter) {
  const Eagerly eagerly;
  if (reads_only_shape(s.node)) return {measure(s)};
  if (converter.moves != 0) return rearrange(s, converter);

  const std::string& op = s.node.op;
  const Value& first = s.value(0);
  const Shape shape = first.tensor.shape();
  if (op == "Cast" || op == "CastLike") {
    const auto to = op == "Cast" ? dtype_from_number(s.integer("to")) : s.value(1).tensor.dtype();
    if (to != DType::int64) return {};
    s.ignore("saturate");
    s.ignore("round_mode");
    return {first};
  }
  if (op == "Abs" || op == "Neg") {
    Dims lengths = first.dims();
    for (Dim& length : lengths) length = op == "Neg" || length.factor() < 0 ? -length : length;
    return {Value::of(lengths, shape)};
  }
  if (op == "ReduceProd" && shape.rank() == 1 && !s.flag("noop_with_empty_axes")) {
    from_front(s.integers(1, "axes"), 1);
    const Dim product = shape_from(first.dims()).numel();
    return {Value::of({product}, s.flag("keepdims", true) ? Shape{1} : Shape())};
  }
  s.ignore_before(7, "broadcast");
  if (op == "Mod") s.ignore("fmod");  // Lengths are not negative, so both kinds of remainder agree.
  return s.inputs.size() == 2 && s.has(1) ? combine(s) : std::vector<Value>();
}

}  // namespace weft::onnx
