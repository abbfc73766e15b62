// Running sums and products. Each stays a single op in a plan. Where it runs, it takes log2(length)
// passes, in each of which an element takes in the one that is twice as far back as in the last. So
// it needs no kernel and no derivative of its own, and rounds like a pairwise sum.

#include "runtime/ops/cumulative.hpp"

#include <limits>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

/// log(exp(a) + exp(b)). Where both are minus infinity, the gradient is 0 and not NaN.
Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Tensor top = maximum(a, b);
  const Tensor is_empty = eq(top, -infinity);
  const Tensor shift = where(lt(abs(top), infinity), top, 0);
  const Tensor from_a = exp(a - shift);
  const Tensor total = where(is_empty, 1, from_a + exp(b - shift));
  return where(is_empty, -infinity, log(total) + shift);
}

Tensor combined(Accumulation kind, const Tensor& a, const Tensor& b) {
  if (kind == Accumulation::log_sum_exp) return log_add_exp(a, b);
  return kind == Accumulation::sum ? a + b : a * b;
}

Tensor accumulate_along(const Check& check, Accumulation kind, const Tensor& x, std::int64_t axis) {
  const Frame frame(check.at);
  const DType otherwise = kind == Accumulation::log_sum_exp ? DType::float32 : DType::int64;
  return apply(Op::cumulative, {is_floating(x.dtype()) || is_half(x.dtype()) ? x : x.to(otherwise)},
               {check.axis(axis, x.shape()), static_cast<std::int64_t>(kind)});
}

}  // namespace

Definition detail::define_cumulative() {
  return {
      .name = "cumulative",
      .fields = {{"axis", Kind::integer}, {"kind", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        constexpr auto last = static_cast<std::int64_t>(Accumulation::log_sum_exp);
        require_axis(s.integer(0), s.in(0).shape);
        require(s.integer(1) >= 0 && s.integer(1) <= last, "there is no kind {}", s.integer(1));
        if (s.integer(1) == last || s.in(0).dtype != DType::int64) require_floating(s.in(0));
        return {s.in(0)};
      },
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        const std::int64_t axis = s.integer(0);
        const std::int64_t length = inputs[0].size(axis);
        Tensor x = reshape(inputs[0], inputs[0].shape());
        for (std::int64_t gap = 1; gap < length; gap *= 2) {
          const auto parts = split_with_sizes(x, {gap, length - gap}, axis);
          const Tensor earlier = slice(x, axis, 0, length - gap);
          x = cat({parts[0], combined(static_cast<Accumulation>(s.integer(1)), earlier, parts[1])},
                  axis);
        }
        return {x};
      },
  };
}

Tensor cumsum(const Tensor& x, std::int64_t axis, Caller at) {
  return accumulate_along({"cumsum", at}, Accumulation::sum, x, axis);
}

Tensor cumprod(const Tensor& x, std::int64_t axis, Caller at) {
  return accumulate_along({"cumprod", at}, Accumulation::product, x, axis);
}

Tensor logcumsumexp(const Tensor& x, std::int64_t axis, Caller at) {
  return accumulate_along({"logcumsumexp", at}, Accumulation::log_sum_exp, x, axis);
}

}  // namespace weft
