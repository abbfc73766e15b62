// ONNX's ops that work element by element, or along axes.

#include <limits>

#include "runtime/onnx/step.hpp"

namespace weft::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <Tensor (*function)(const Tensor&, Caller)>
Tensor unary(Step& s) {
  return function(s.in(), Caller());
}

/// For an op of two inputs, or of any number.
template <Tensor (*function)(const Operand&, const Operand&)>
Tensor joined(Step& s) {
  Tensor result = s.in();
  for (std::size_t i = 1; i < s.inputs.size(); ++i) result = function(result, s.in(i));
  return result;
}

/// Rounds towards zero. A larger number is whole already, and might not fit in an integer.
Tensor truncated(const Tensor& x) {
  const Tensor is_small = lt(abs(x), 0x1p53);
  return where(is_small, where(is_small, x, 0).to(DType::int64).to(x.dtype()), x);
}

Tensor floor_of(const Tensor& x) {
  const Tensor whole = truncated(x);
  return where(gt(whole, x), whole - 1, whole);
}

/// Weft divides only floating types, so this is exact up to 2^53.
Tensor whole_quotient(const Tensor& a, const Tensor& b) {
  return truncated(a.to(DType::float64) / b.to(DType::float64)).to(a.dtype());
}

Tensor divide(Step& s) {
  return is_floating(s.in().dtype()) ? s.in(0) / s.in(1) : whole_quotient(s.in(0), s.in(1));
}

Tensor modulo(Step& s) {
  const Tensor a = s.in(0);
  const Tensor b = s.in(1);
  Tensor rest = a - whole_quotient(a, b) * b;
  if (s.flag("fmod")) return rest;
  return where(lt(sign(rest) * sign(b), 0), rest + b, rest);
}

Tensor power(Step& s) {
  const Tensor base = s.in(0);
  const DType dtype = base.dtype();
  if (is_floating(dtype)) return pow(base, s.in(1).to(dtype));
  const Tensor real = pow(base.to(DType::float64), s.in(1).to(DType::float64));
  // A whole result may come out a rounding error too small.
  return (real * (1 + 0x1p-50)).to(dtype);
}

Tensor cast(Step& s) {
  const std::int64_t to = s.integer("to");
  const auto dtype = dtype_from_number(to);
  support(dtype.has_value(), fmt::format("a cast to type {}", to));
  s.ignore("saturate");
  return s.in().to(*dtype);
}

Tensor cast_like(Step& s) {
  s.ignore("saturate");
  return s.in(0).to(s.value(1).tensor.dtype());
}

Tensor clip(Step& s) {
  const auto bound = [&](std::size_t i, const std::string& name) -> std::optional<Operand> {
    if (s.has(i)) return s.in(i);
    return s.find<double>(name);
  };
  const auto least = bound(1, "min");
  const auto most = bound(2, "max");
  return least || most ? clamp(s.in(), least, most) : s.in();
}

Tensor is_infinite(Step& s) {
  const Tensor above = eq(s.in(), infinity) * s.flag("detect_positive", true);
  return above + eq(s.in(), -infinity) * s.flag("detect_negative", true);
}

Tensor gelu_node(Step& s) {
  const std::string form = s.text("approximate", "none");
  support(form == "none" || form == "tanh", "the approximation " + form);
  return gelu(s.in(), form == "tanh" ? Gelu::tanh : Gelu::exact);
}

Tensor selu(Step& s) {
  return elu(s.in(), s.real("alpha", 1.6732632423543772)) * s.real("gamma", 1.0507009873554805);
}

Tensor celu(Step& s) {
  const double alpha = s.real("alpha", 1);
  return elu(s.in() / alpha) * alpha;
}

Tensor hard_sigmoid(Step& s) {
  return hardtanh(s.in() * s.real("alpha", 0.2) + s.real("beta", 0.5), 0, 1);
}

Tensor prelu(Step& s) {
  const Tensor leaked = s.in(0) * s.in(1);
  return where(gt(s.in(0), 0), s.in(0), leaked);
}

/// Before opset 13, all the axes from the given one on count as one.
template <Tensor (*function)(const Tensor&, std::int64_t, Caller)>
Tensor normalized(Step& s) {
  if (s.graph.opset >= 13) return function(s.in(), s.axis(-1), Caller());
  return shaped(function(flatten(s.in(), s.axis(1)), -1, Caller()), s.in().shape());
}

template <Tensor (*function)(const Tensor&, std::int64_t, bool, Caller)>
Tensor position_of(Step& s) {
  const std::int64_t axis = s.axis(0);
  const bool keepdim = s.flag("keepdims", true);
  if (!s.flag("select_last_index")) return function(s.in(), axis, keepdim, Caller());
  const Dim length = s.in().size(axis);
  const Tensor reversed = index_select(s.in(), axis, length - 1 - arange(length));
  return length - 1 - function(reversed, axis, keepdim, Caller());
}

/// The sum and the like, over the axes that a node names.
class Reduction {
 public:
  explicit Reduction(Step& s)
      : axes_(from_front(s.integers(1, "axes"), rank_of(s.in().shape()))),
        keepdim_(s.flag("keepdims", true)),
        idle_(s.flag("noop_with_empty_axes") && axes_.empty()) {}

  Tensor sum(const Tensor& x) const { return idle_ ? x : weft::sum(x, axes_, keepdim_); }
  Tensor mean(const Tensor& x) const { return idle_ ? x : weft::mean(x, axes_, keepdim_); }
  Tensor max(const Tensor& x) const {
    return idle_ ? x : amax(or_only(x, -infinity), axes_, keepdim_);
  }
  Tensor min(const Tensor& x) const {
    return idle_ ? x : amin(or_only(x, infinity), axes_, keepdim_);
  }

  Tensor log_sum_exp(const Tensor& x) const {
    if (idle_) return x;
    const Tensor top = detach(amax(or_only(x, -infinity), axes_, true));
    const Tensor shift = where(lt(abs(top), infinity), top, 0);
    const Tensor rest = log(sum(exp(x - shift)));
    return rest + shaped(shift, rest.shape());
  }

  /// Multiplies the two halves of each axis until one element is left.
  Tensor product(Tensor x) const {
    if (idle_) return x;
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

  /// Gives each empty axis that is reduced one element, which ONNX takes as the result.
  Tensor or_only(Tensor x, double element) const {
    for (std::int64_t axis = 0; axis < rank_of(x.shape()); ++axis) {
      if (reduces(axis) && x.shape()[axis] == Dim(0) && is_floating(x.dtype())) {
        x = full(with_length(x.shape(), axis, 1), element, x.dtype());
      }
    }
    return x;
  }

  Integers axes_;
  bool keepdim_;
  bool idle_;
};

}  // namespace

Converters arithmetic_ops() {
  constexpr Converter::Inputs axes = 0b10;
  return {
      {"Abs", {unary<abs>}},
      {"Add", {joined<(weft::operator+)>}},
      {"And", {joined<minimum>}},
      {"ArgMax", {position_of<argmax>}},
      {"ArgMin", {position_of<argmin>}},
      {"Cast", {cast}},
      {"CastLike", {cast_like}},
      {"Ceil", {[](Step& s) { return -floor_of(-s.in()); }}},
      {"Celu", {celu}},
      {"Clip", {clip}},
      {"Cos", {unary<cos>}},
      {"Div", {divide}},
      {"Elu", {[](Step& s) { return elu(s.in(), s.real("alpha", 1)); }}},
      {"Equal", {joined<eq>}},
      {"Erf", {unary<erf>}},
      {"Exp", {unary<exp>}},
      {"Floor", {[](Step& s) { return floor_of(s.in()); }}},
      {"Gelu", {gelu_node}},
      {"Greater", {joined<gt>}},
      {"GreaterOrEqual", {joined<ge>}},
      {"HardSigmoid", {hard_sigmoid}},
      {"HardSwish", {unary<hardswish>}},
      {"IsInf", {is_infinite}},
      {"IsNaN", {[](Step& s) { return ne(s.in(), s.in()); }}},
      {"LeakyRelu", {[](Step& s) { return leaky_relu(s.in(), s.real("alpha", 0.01)); }}},
      {"Less", {joined<lt>}},
      {"LessOrEqual", {joined<le>}},
      {"Log", {unary<log>}},
      {"LogSoftmax", {normalized<log_softmax>}},
      {"Max", {joined<maximum>}},
      {"Mean", {[](Step& s) { return joined<(weft::operator+)>(s) / s.inputs.size(); }}},
      {"Min", {joined<minimum>}},
      {"Mish", {[](Step& s) { return s.in() * tanh(softplus(s.in())); }}},
      {"Mod", {modulo}},
      {"Mul", {joined<(weft::operator*)>}},
      {"Neg", {[](Step& s) { return -s.in(); }}},
      {"Not", {[](Step& s) { return eq(s.in(), false); }}},
      {"Or", {joined<maximum>}},
      {"PRelu", {prelu}},
      {"Pow", {power}},
      {"Reciprocal", {[](Step& s) { return 1 / s.in(); }}},
      {"ReduceL1", {[](Step& s) { return Reduction(s).sum(abs(s.in())); }, axes}},
      {"ReduceL2", {[](Step& s) { return sqrt(Reduction(s).sum(pow(s.in(), 2))); }, axes}},
      {"ReduceLogSum", {[](Step& s) { return log(Reduction(s).sum(s.in())); }, axes}},
      {"ReduceLogSumExp", {[](Step& s) { return Reduction(s).log_sum_exp(s.in()); }, axes}},
      {"ReduceMax", {[](Step& s) { return Reduction(s).max(s.in()); }, axes}},
      {"ReduceMean", {[](Step& s) { return Reduction(s).mean(s.in()); }, axes}},
      {"ReduceMin", {[](Step& s) { return Reduction(s).min(s.in()); }, axes}},
      {"ReduceProd", {[](Step& s) { return Reduction(s).product(s.in()); }, axes}},
      {"ReduceSum", {[](Step& s) { return Reduction(s).sum(s.in()); }, axes}},
      {"ReduceSumSquare", {[](Step& s) { return Reduction(s).sum(pow(s.in(), 2)); }, axes}},
      {"Relu", {unary<relu>}},
      {"Selu", {selu}},
      {"Sigmoid", {unary<sigmoid>}},
      {"Sign", {unary<sign>}},
      {"Sin", {unary<sin>}},
      {"Softmax", {normalized<softmax>}},
      {"Softplus", {[](Step& s) { return softplus(s.in()); }}},
      {"Softsign", {[](Step& s) { return s.in() / (abs(s.in()) + 1); }}},
      {"Sqrt", {unary<sqrt>}},
      {"Sub", {joined<(weft::operator-)>}},
      {"Sum", {joined<(weft::operator+)>}},
      {"Tanh", {unary<tanh>}},
      {"Xor", {joined<ne>}},
  };
}

}  // namespace weft::onnx
