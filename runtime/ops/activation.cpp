// Activations, composed of other ops.

#include <numbers>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

Tensor clamp(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max,
             Caller at) {
  const Frame frame(at);
  Check{"clamp", at}(min || max, "needs at least one bound");
  const Tensor raised = min ? where(lt(x, *min), *min, x) : x;
  return max ? where(gt(raised, *max), *max, raised) : raised;
}

Tensor gelu(const Tensor& x, Gelu form, Caller at) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const Frame frame(at);
  Check{"gelu", at}.floating(x.dtype());
  const Tensor step = form == Gelu::exact ? erf(x * (sqrt2 / 2))
                                          : tanh((x * x * 0.044715 + 1) * x * (sqrt2 * inv_sqrtpi));
  return (step + 1) * 0.5 * x;
}

Tensor leaky_relu(const Tensor& x, double negative_slope, Caller at) {
  const Frame frame(at);
  Check{"leaky_relu", at}.floating(x.dtype());
  const Tensor leaked = x * negative_slope;
  return where(gt(x, 0), x, leaked);
}

// Here and in softplus, the branch that is not taken gets a harmless input. If it overflowed, its
// gradient would be 0 * infinity.
Tensor elu(const Tensor& x, double alpha, Caller at) {
  const Frame frame(at);
  Check{"elu", at}.floating(x.dtype());
  const Tensor positive = gt(x, 0);
  return where(positive, x, (exp(where(positive, 0, x)) - 1) * alpha);
}

Tensor silu(const Tensor& x, Caller at) {
  const Frame frame(at);
  Check{"silu", at}.floating(x.dtype());
  return x * sigmoid(x);
}

Tensor softplus(const Tensor& x, double beta, double threshold, Caller at) {
  const Frame frame(at);
  Check{"softplus", at}.floating(x.dtype());
  const Tensor scaled = x * beta;
  const Tensor straight = gt(scaled, threshold);
  return where(straight, x, log1p(exp(where(straight, 0, scaled))) / beta);
}

Tensor hardtanh(const Tensor& x, double min, double max, Caller at) {
  const Frame frame(at);
  const Check check{"hardtanh", at};
  check.floating(x.dtype());
  check(min <= max, "the least value {} is above the greatest, {}", min, max);
  const Tensor raised = where(le(x, min), min, x);
  return where(ge(x, max), max, raised);
}

Tensor relu6(const Tensor& x, Caller at) {
  Check{"relu6", at}.floating(x.dtype());
  return hardtanh(x, 0, 6, at);
}

Tensor hardsigmoid(const Tensor& x, Caller at) {
  const Frame frame(at);
  Check{"hardsigmoid", at}.floating(x.dtype());
  return (hardtanh(x, -3, 3) + 3) / 6;
}

Tensor hardswish(const Tensor& x, Caller at) {
  const Frame frame(at);
  Check{"hardswish", at}.floating(x.dtype());
  return x * hardsigmoid(x);
}

}  // namespace weft
