// ONNX's ops that work element by element, or along axes.

#include <limits>

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {
namespace {

using Rule = Training::Rule;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Appends axes of length 1 to `x`, so that its first axis broadcasts to axis `axis` of a tensor
/// with `rank` axes.
Tensor aligned(const Tensor& x, std::int64_t axis, std::int64_t rank) {
  Shape shape = x.shape();
  while (axis + rank_of(shape) < rank) shape.push_back(1);
  return shaped(x, shape);
}

/// The second input. Before opset 7, attributes say how it broadcasts to the first.
Tensor second(Conversion& s) {
  s.ignore_before(7, "broadcast");
  if (s.graph.opset >= 7 || !s.node.attributes.contains("axis")) return s.in(1);
  return aligned(s.in(1), s.axis({}), rank_of(s.value(0).tensor.shape()));
}

/// Applies a binary function to the node's inputs from left to right. There may be any number of
/// them.
template <Tensor (*function)(const Operand&, const Operand&)>
Tensor joined(Conversion& s) {
  Tensor result = s.in();
  for (std::size_t i = 1; i < s.inputs.size(); ++i) {
    result = function(result, i == 1 ? second(s) : s.in(i));
  }
  return result;
}

Tensor largest(Conversion& s) {
  const bool clamps = s.follows(Rule::clamp) && s.inputs.size() == 2;
  return clamps ? clamp(s.in(0), s.in(1), {}) : joined<maximum>(s);
}

Tensor smallest(Conversion& s) {
  const bool clamps = s.follows(Rule::clamp) && s.inputs.size() == 2;
  return clamps ? clamp(s.in(0), {}, s.in(1)) : joined<minimum>(s);
}

/// Weft divides only floating types, so this is exact up to 2^53.
Tensor whole_quotient(const Tensor& a, const Tensor& b) {
  return trunc(a.to(DType::float64) / b.to(DType::float64)).to(a.dtype());
}

Tensor divide(Conversion& s) {
  const Tensor a = s.in(0);
  return is_floating(a.dtype()) ? a / second(s) : whole_quotient(a, second(s));
}

/// The rounding error of the product of two float64s, by Dekker's method. 0 on an overflow.
Tensor product_error(const Tensor& a, const Tensor& b) {
  const auto high_bits = [](const Tensor& x) {
    const Tensor scaled = x * (0x1p27 + 1);
    return scaled - (scaled - x);
  };
  const Tensor a_high = high_bits(a);
  const Tensor b_high = high_bits(b);
  const Tensor a_low = a - a_high;
  const Tensor b_low = b - b_high;
  const Tensor error = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low;
  return where(lt(abs(error), infinity), error, 0);
}

Tensor differ_in_sign(const Tensor& a, const Tensor& b) {
  return lt(sign(a) * sign(b), 0);
}

/// C's fmod of two float64s. It is exact for a quotient up to 2^53.
Tensor real_remainder(const Tensor& a, const Tensor& b) {
  const Tensor quotient = trunc(a / b);
  const Tensor rest = a - quotient * b - product_error(quotient, detach(b));
  // A quotient just short of a whole number may have been rounded up to it.
  const Tensor corrected = where(differ_in_sign(rest, a), rest + sign(a) * abs(b), rest);
  return where(lt(abs(a), abs(b)), a, corrected);
}

Tensor modulo(Conversion& s) {
  const bool has_sign_of_a = s.flag("fmod");
  const DType dtype = s.in().dtype();
  const bool is_real = is_floating(dtype);
  const Tensor a = is_real ? s.in(0).to(DType::float64) : s.in(0);
  const Tensor b = is_real ? s.in(1).to(DType::float64) : s.in(1);
  Tensor rest = is_real ? real_remainder(a, b) : a - whole_quotient(a, b) * b;
  if (!has_sign_of_a) rest = where(differ_in_sign(rest, b), rest + b, rest);
  if (!is_real) return rest;
  // A zero has a sign too. Subtracting +0 keeps that sign, and the gradient.
  const Tensor zero = detach(clamp(has_sign_of_a ? a : b, -1, 1)) * 0;
  return where(eq(rest, 0), zero - (detach(rest) - rest), rest).to(dtype);
}

/// `root(x)`, with a gradient of 0 where x is 0. PyTorch's norms have that, in place of infinity.
template <class Root>
Tensor flat_at_zero(const Tensor& x, const Root& root) {
  const Tensor is_zero = eq(x, 0);
  return where(is_zero, 0, root(where(is_zero, 1, x)));
}

Tensor norm_from_squares(const Tensor& sum) {
  return flat_at_zero(sum, [](const Tensor& x) { return sqrt(x); });
}

Tensor square_root(Conversion& s) {
  return s.follows(Rule::norm_root) ? norm_from_squares(s.in()) : sqrt(s.in());
}

/// Whether the exponent of a Pow is one constant between 0 and 1.
bool is_root(const Conversion& s) {
  const Value& exponent = s.value(1);
  if (exponent.kind != Value::Kind::constant || exponent.tensor.numel() != one) return false;
  return s.number(1) > 0 && s.number(1) < 1;
}

Tensor power(Conversion& s) {
  const Tensor base = s.in(0);
  const DType dtype = base.dtype();
  if (is_floating(dtype)) {
    const auto raised = [exponent = second(s).to(dtype)](const Tensor& x) {
      return pow(x, exponent);
    };
    return s.follows(Rule::norm_root) && is_root(s) ? flat_at_zero(base, raised) : raised(base);
  }
  const Tensor real = pow(base.to(DType::float64), second(s).to(DType::float64));
  // An integer result may come out too small by a rounding error, so raise it before truncating.
  return (real * (1 + 0x1p-50)).to(dtype);
}

Tensor logarithm(Conversion& s) {
  return s.follows(Rule::log_sigmoid) ? -softplus(-s.in()) : log(s.in());
}

/// These attributes concern only types of 8 bits or fewer.
void ignore_rounding(Conversion& s) {
  s.ignore("saturate");
  s.ignore("round_mode");
}

Tensor cast(Conversion& s) {
  const std::int64_t to = s.integer("to");
  const auto dtype = dtype_from_number(to);
  support(dtype.has_value(), fmt::format("a cast to type {}", to));
  ignore_rounding(s);
  return s.in().to(*dtype);
}

Tensor cast_like(Conversion& s) {
  ignore_rounding(s);
  return s.in(0).to(s.value(1).tensor.dtype());
}

Tensor clip(Conversion& s) {
  const auto bound = [&](std::size_t i, const std::string& name) -> std::optional<Operand> {
    if (s.has(i)) return s.in(i);
    return s.find<double>(name);
  };
  const auto least = bound(1, "min");
  const auto most = bound(2, "max");
  if (s.follows(Rule::hardtanh) && least && most) {
    const Tensor raised = where(le(s.in(), *least), *least, s.in());
    return where(ge(raised, *most), *most, raised);
  }
  return least || most ? clamp(s.in(), least, most) : s.in();
}

Tensor is_infinite(Conversion& s) {
  const Tensor above = eq(s.in(), infinity) * s.flag("detect_positive", true);
  return above + eq(s.in(), -infinity) * s.flag("detect_negative", true);
}

Tensor gelu_node(Conversion& s) {
  const std::string form = s.text("approximate", "none");
  support(form == "none" || form == "tanh", "the approximation " + form);
  return gelu(s.in(), form == "tanh" ? Gelu::tanh : Gelu::exact);
}

Tensor selu(Conversion& s) {
  if (s.graph.opset < 6) return elu(s.in(), s.real("alpha", 1.6732)) * s.real("gamma", 1.0507);
  return elu(s.in(), s.real("alpha", 1.6732632423543772)) * s.real("gamma", 1.0507009873554805);
}

Tensor celu(Conversion& s) {
  const double alpha = s.real("alpha", 1);
  return elu(s.in() / alpha) * alpha;
}

Tensor hard_sigmoid(Conversion& s) {
  return hardtanh(s.in() * s.real("alpha", 0.2) + s.real("beta", 0.5), 0, 1);
}

/// Before opset 7, a list of slopes has one for each channel.
Tensor prelu(Conversion& s) {
  const bool by_channel = s.graph.opset < 7 && s.value(1).tensor.rank() == 1;
  const Tensor leaked =
      s.in(0) * (by_channel ? aligned(s.in(1), 1, rank_of(s.in().shape())) : s.in(1));
  return where(gt(s.in(0), 0), s.in(0), leaked);
}

/// Calls `function(x, axis)`. Before opset 13, all the axes from the given one on count as one.
template <class Function>
Tensor normalized(Conversion& s, const Function& function) {
  if (s.graph.opset >= 13) return function(s.in(), s.axis(-1));
  return shaped(function(flatten(s.in(), s.axis(1)), -1), s.in().shape());
}

Tensor log_softmax_node(Conversion& s) {
  return normalized(s, [](const Tensor& x, std::int64_t axis) { return log_softmax(x, axis); });
}

/// Whether all the elements along the axis are minus infinity.
Tensor is_masked(const Tensor& x, std::int64_t axis) {
  return eq(amax(detach(x), axis, true), -infinity);
}

/// The mask of an attention's Softmax, or null if there is no usable one. The mask shows the fully
/// masked rows just as the scores do, and is smaller.
const Value* mask_of(const Conversion& s, const Tensor& scores, std::int64_t axis) {
  const bool is_last = axis == -1 || axis == rank_of(scores.shape()) - 1;
  const bool fits = s.follows(Rule::attention) && is_last && scores.shape() == s.in().shape() &&
                    s.value(1).tensor.rank() > 0 && is_floating(s.value(1).tensor.dtype());
  return fits ? &s.value(1) : nullptr;
}

Tensor softmax_node(Conversion& s) {
  return normalized(s, [&](const Tensor& x, std::int64_t axis) {
    const bool is_attention = s.follows(Rule::attention);
    if ((!is_attention && !s.follows(Rule::checked_softmax)) || x.numel() == Dim(0)) {
      return softmax(x, axis);
    }
    const Value* mask = mask_of(s, x, axis);
    const auto masks_no_row = [&] {
      const Eagerly eagerly;
      return !amax(is_masked(mask->tensor, -1)).item<bool>();
    };
    if (mask != nullptr && mask->kind == Value::Kind::constant && masks_no_row()) {
      return softmax(x, axis);
    }
    const Tensor masked = mask != nullptr ? is_masked(mask->tensor, -1) : is_masked(x, axis);
    const double result = is_attention ? 0 : std::numeric_limits<double>::quiet_NaN();
    return where(masked, result, softmax(where(masked, 0, x), axis));
  });
}

template <Tensor (*function)(const Tensor&, std::int64_t, bool, Caller)>
Tensor position_of(Conversion& s) {
  const std::int64_t axis = s.axis(0);
  const bool keepdim = s.flag("keepdims", true);
  if (!s.flag("select_last_index")) return function(s.in(), axis, keepdim, Caller());
  const Dim length = s.in().size(axis);
  const Tensor reversed = index_select(s.in(), axis, length - 1 - arange(length));
  return length - 1 - function(reversed, axis, keepdim, Caller());
}

/// Computes ONNX's Reduce ops over the axes that a node names.
class Reducer {
 public:
  explicit Reducer(Conversion& s)
      : axes_(from_front(s.integers(1, "axes"), rank_of(s.in().shape()))),
        keepdim_(s.flag("keepdims", true)),
        is_noop_(s.flag("noop_with_empty_axes") && axes_.empty()),
        takes_first_(s.follows(Rule::first_extreme) && axes_.size() == 1) {}

  Tensor sum(const Tensor& x) const { return is_noop_ ? x : weft::sum(x, axes_, keepdim_); }
  Tensor mean(const Tensor& x) const { return is_noop_ ? x : weft::mean(x, axes_, keepdim_); }
  Tensor max(const Tensor& x) const {
    if (takes_first_) return picked(x, argmax(detach(x), axes_[0], true));
    return is_noop_ ? x : amax(fill_empty_axes(x, -infinity), axes_, keepdim_);
  }
  Tensor min(const Tensor& x) const {
    if (takes_first_) return picked(x, argmin(detach(x), axes_[0], true));
    return is_noop_ ? x : amin(fill_empty_axes(x, infinity), axes_, keepdim_);
  }

  Tensor log_sum_exp(const Tensor& x) const {
    if (is_noop_) return x;
    const Tensor top = detach(amax(fill_empty_axes(x, -infinity), axes_, true));
    const Tensor shift = where(lt(abs(top), infinity), top, 0);
    const Tensor rest = log(sum(exp(x - shift)));
    return rest + shaped(shift, rest.shape());
  }

  /// Multiplies the two halves of each axis until one element is left.
  Tensor product(Tensor x) const {
    if (is_noop_) return x;
    for (std::int64_t axis = 0; axis < rank_of(x.shape()); ++axis) {
      if (!reduces(axis)) continue;
      while (x.size(axis) != 1) {
        if (x.size(axis) == 0 || x.size(axis) % 2 == 1) {
          x = cat({x, ones(with_length(x.shape(), axis, 1), x.dtype())}, axis);
        } else {
          const std::vector<Tensor> halves = split(x, x.size(axis) / 2, axis);
          x = halves[0] * halves[1];
        }
      }
    }
    return sum(x);
  }

 private:
  bool reduces(std::int64_t axis) const {
    return axes_.empty() || std::ranges::binary_search(axes_, axis);
  }

  Tensor picked(const Tensor& x, const Tensor& positions) const {
    const Tensor kept = gather(x, axes_[0], positions);
    return keepdim_ ? kept : squeeze(kept, axes_[0]);
  }

  /// Gives each empty axis that is reduced one element, which ONNX takes as the result.
  Tensor fill_empty_axes(Tensor x, double element) const {
    for (std::int64_t axis = 0; axis < rank_of(x.shape()); ++axis) {
      if (!reduces(axis) || x.shape()[axis] != Dim(0)) continue;
      const Shape shape = with_length(x.shape(), axis, 1);
      if (is_floating(x.dtype())) x = full(shape, element, x.dtype());
      if (x.dtype() == DType::boolean) x = full(shape, element > 0, x.dtype());
    }
    return x;
  }

  Integers axes_;
  bool keepdim_;
  bool is_noop_;
  bool takes_first_;
};

}  // namespace

Converters arithmetic_ops() {
  constexpr Converter::Inputs axes = 0b10;
  return {
      {"Add", {joined<(weft::operator+)>}},
      {"And", {joined<minimum>}},
      {"ArgMax", {position_of<argmax>}},
      {"ArgMin", {position_of<argmin>}},
      {"Cast", {cast}},
      {"CastLike", {cast_like}},
      {"Celu", {celu}},
      {"Clip", {clip}},
      {"Div", {divide}},
      {"Elu", {[](Conversion& s) { return elu(s.in(), s.real("alpha", 1)); }}},
      {"Equal", {joined<eq>}},
      {"Gelu", {gelu_node}},
      {"Greater", {joined<gt>}},
      {"GreaterOrEqual", {joined<ge>}},
      {"HardSigmoid", {hard_sigmoid}},
      {"HardSwish", {[](Conversion& s) { return hardswish(s.in()); }}},
      {"IsInf", {is_infinite}},
      {"IsNaN", {[](Conversion& s) { return ne(s.in(), s.in()); }}},
      {"LeakyRelu", {[](Conversion& s) { return leaky_relu(s.in(), s.real("alpha", 0.01)); }}},
      {"Less", {joined<lt>}},
      {"LessOrEqual", {joined<le>}},
      {"Log", {logarithm}},
      {"LogSoftmax", {log_softmax_node}},
      {"Max", {largest}},
      {"Mean", {[](Conversion& s) { return joined<(weft::operator+)>(s) / s.inputs.size(); }}},
      {"Min", {smallest}},
      {"Mish", {[](Conversion& s) { return s.in() * tanh(softplus(s.in())); }}},
      {"Mod", {modulo}},
      {"Mul", {joined<(weft::operator*)>}},
      {"Not", {[](Conversion& s) { return eq(s.in(), false); }}},
      {"Or", {joined<maximum>}},
      {"PRelu", {prelu}},
      {"Pow", {power}},
      {"Reciprocal", {[](Conversion& s) { return 1 / s.in(); }}},
      {"ReduceL1", {[](Conversion& s) { return Reducer(s).sum(abs(s.in())); }, axes}},
      {"ReduceL2",
       {[](Conversion& s) { return norm_from_squares(Reducer(s).sum(pow(s.in(), 2))); }, axes}},
      {"ReduceLogSum", {[](Conversion& s) { return log(Reducer(s).sum(s.in())); }, axes}},
      {"ReduceLogSumExp", {[](Conversion& s) { return Reducer(s).log_sum_exp(s.in()); }, axes}},
      {"ReduceMax", {[](Conversion& s) { return Reducer(s).max(s.in()); }, axes}},
      {"ReduceMean", {[](Conversion& s) { return Reducer(s).mean(s.in()); }, axes}},
      {"ReduceMin", {[](Conversion& s) { return Reducer(s).min(s.in()); }, axes}},
      {"ReduceProd", {[](Conversion& s) { return Reducer(s).product(s.in()); }, axes}},
      {"ReduceSum", {[](Conversion& s) { return Reducer(s).sum(s.in()); }, axes}},
      {"ReduceSumSquare", {[](Conversion& s) { return Reducer(s).sum(pow(s.in(), 2)); }, axes}},
      {"Selu", {selu}},
      {"Softmax", {softmax_node}},
      {"Softplus", {[](Conversion& s) { return softplus(s.in()); }}},
      {"Softsign", {[](Conversion& s) { return s.in() / (abs(s.in()) + 1); }}},
      {"Sqrt", {square_root}},
      {"Sub", {joined<(weft::operator-)>}},
      {"Sum", {joined<(weft::operator+)>}},
      {"Xor", {joined<ne>}},
  };
}

}  // namespace weft::onnx
