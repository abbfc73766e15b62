// Reductions and softmax. A reduction op takes a range of adjacent axes, which its kernel treats as
// one axis.

#include <algorithm>
#include <limits>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

using ReduceKind = kernels::Reduce::Kind;

/// The axes from `first` up to `stop`.
struct Span {
  std::int64_t first;
  std::int64_t stop;
};

std::vector<Definition::Field> reduction_fields() {
  return {{"first", Kind::integer}, {"stop", Kind::integer}, {"keepdim", Kind::integer}};
}

Span axes_in(const Settings& settings) {
  return {settings.integer(0), settings.integer(1)};
}

Span every_axis(const Tensor& x) {
  return {0, rank_of(x.shape())};
}

/// Checks `axis` and returns the span of just that axis. A tensor without axes counts as having
/// one.
Span one_axis(const Check& check, const Tensor& x, std::int64_t axis) {
  axis = check.axis(axis, x.shape(), x.rank() == 0 ? 1 : 0);
  return {axis, std::min(axis + 1, rank_of(x.shape()))};
}

/// `shape`, with a length of 1 along the axes.
Shape collapsed(Shape shape, Span axes) {
  for (std::int64_t i = axes.first; i < axes.stop; ++i) shape[i] = one;
  return shape;
}

Shape reduced(const Signature& s) {
  const Shape& shape = s.in(0).shape;
  const auto [first, stop] = axes_in(s);
  require(s.in(0).dtype != DType::boolean, "is not defined for bool");
  require(0 <= first && first <= stop && stop <= rank_of(shape),
          "axes {}:{} are out of range for {}", first, stop, shape);
  return require_flag(s.integer(2)) ? collapsed(shape, {first, stop})
                                    : spliced(shape, first, stop, {});
}

/// The output shape of a reduction that picks an element (max, argmax), and so needs at least one.
Shape reduced_by_choice(const Signature& s) {
  const Shape out = reduced(s);
  require(part_of(s.in(0).shape, s.integer(0), s.integer(1)).numel() != Dim(0),
          "{} has no element to choose", s.in(0).shape);
  return out;
}

template <ReduceKind kind>
void launch_reduce(const Run& r) {
  const Spec& in = r.in(0).spec;
  r.backend.launch(kernels::Reduce{kind, in.dtype, axis_of(in.shape, r.integer(0), r.integer(1)),
                                   r.in(0).data(), r.allocate()});
}

Tensor reduce(Op op, const Tensor& x, Span axes, bool keepdim, Caller at = Caller()) {
  return apply(op, {x}, {axes.first, axes.stop, std::int64_t{keepdim ? 1 : 0}}, at);
}

Tensor sum_over(const Tensor& x, Span axes, bool keepdim, Caller at = Caller()) {
  return reduce(Op::sum, is_floating(x.dtype()) ? x : x.to(DType::int64, at), axes, keepdim, at);
}

Tensor mean_over(const Tensor& x, Span axes, bool keepdim, Caller at) {
  Check{"mean", at}.floating(x.dtype());
  const Dim count = part_of(x.shape(), axes.first, axes.stop).numel();
  return Operand(sum_over(x, axes, keepdim, at), at) / count;
}

Tensor without_bools(const Tensor& x, Caller at) {
  return x.dtype() == DType::boolean ? x.to(DType::uint8, at) : x;
}

Tensor max_over(const Tensor& x, Span axes, bool keepdim, Caller at) {
  return reduce(Op::max, without_bools(x, at), axes, keepdim, at).to(x.dtype(), at);
}

/// Maps the values so that their order is reversed. Negation would fail for 0 as a uint8, and for
/// the least int64.
Tensor mirrored(const Tensor& x) {
  if (x.dtype() == DType::boolean) return eq(x, false);
  return is_floating(x.dtype()) ? -x : -1 - x;
}

Tensor min_over(const Tensor& x, Span axes, bool keepdim, Caller at) {
  const Frame frame(at);
  return mirrored(max_over(mirrored(x), axes, keepdim, at));
}

using Reducer = Tensor (*)(const Tensor& x, Span axes, bool keepdim, Caller at);

/// Checks the axes, and returns them sorted and counted from the front.
Axes checked_axes(const Check& check, const Tensor& x, const Axes& given) {
  Axes axes;
  for (const std::int64_t axis : given) axes.push_back(one_axis(check, x, axis).first);
  std::ranges::sort(axes);
  check(std::ranges::adjacent_find(axes) == axes.end(), "{} names an axis twice", given);
  return axes;
}

/// Reduces over several axes. Axes that are not adjacent are first permuted together, so that a
/// single reduction sees all tied maxima and shares the gradient evenly among them.
Tensor over_several(const Check& check, Reducer reduction, const Tensor& x, const Axes& given,
                    bool keepdim) {
  const Frame frame(check.at);
  const Axes axes = checked_axes(check, x, given);
  if (axes.empty() || x.rank() == 0) return reduction(x, every_axis(x), keepdim, check.at);
  if (axes.back() - axes.front() < std::ssize(axes)) {
    return reduction(x, {axes.front(), axes.back() + 1}, keepdim, check.at);
  }
  Shape kept = x.shape();
  Axes order;
  for (std::int64_t axis = 0; axis < rank_of(kept); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      kept[axis] = one;
    } else {
      order.push_back(axis);
    }
  }
  const Span last{std::ssize(order), rank_of(kept)};
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor result = reduction(permute(x, order), last, false, check.at);
  return keepdim ? reshape(result, kept) : result;
}

}  // namespace

Definition detail::define_sum() {
  return {
      .name = "sum",
      .fields = reduction_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{s.in(0).dtype, reduced(s)}};
      },
      .run = launch_reduce<ReduceKind::sum>,
      .derive =
          [](const Derivation& d, std::size_t) {
            const Shape shape = d.in(0).shape();
            const Span axes = axes_in(d);
            // Broadcasting restores leading axes by itself.
            return broadcast_to(
                axes.first == 0 ? d.grad() : shaped(d.grad(), collapsed(shape, axes)), shape);
          },
  };
}

Tensor sum(const Tensor& x, Caller at) {
  return sum_over(x, every_axis(x), false, at);
}

Tensor sum(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  return sum_over(x, one_axis({"sum", at}, x, axis), keepdim, at);
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim, Caller at) {
  return over_several({"sum", at}, sum_over, x, axes, keepdim);
}

Tensor detail::sum_to(const Tensor& x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape) return x;
  require(common_shape(from, shape) == from, "{} is not a broadcast of {}", from, shape);
  const std::int64_t added = rank_of(from) - rank_of(shape);
  const auto was_broadcast = [&](std::int64_t i) {
    return i < added || shape[i - added] != from[i];
  };

  // One sum for each range of adjacent broadcast axes. The last range is summed first, since that
  // reads memory in order.
  Tensor result = x;
  for (std::int64_t stop = rank_of(from); stop > 0; --stop) {
    std::int64_t first = stop;
    while (first > 0 && was_broadcast(first - 1)) --first;
    if (first == stop) continue;
    result = reduce(Op::sum, result, {first, stop}, stop > added);
    stop = first + 1;
  }
  return shaped(result, shape);
}

Tensor mean(const Tensor& x, Caller at) {
  return mean_over(x, every_axis(x), false, at);
}

Tensor mean(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  return mean_over(x, one_axis({"mean", at}, x, axis), keepdim, at);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdim, Caller at) {
  return over_several({"mean", at}, mean_over, x, axes, keepdim);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdim, double correction, Caller at) {
  const Frame frame(at);
  const Check check{"var", at};
  check.floating(x.dtype());
  const Tensor centred = x - over_several(check, mean_over, x, axes, true);
  const Tensor squares = over_several(check, sum_over, centred * centred, axes, keepdim);
  Dim count = axes.empty() || x.rank() == 0 ? x.numel() : one;
  for (const std::int64_t axis : axes) count = count * (x.rank() == 0 ? one : x.size(axis));
  // The count may depend on the batch size, so the subtraction is an op.
  return squares / relu(full({}, count, x.dtype(), x.place()) - correction);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim, Caller at) {
  const Frame frame(at);
  const Check check{"logsumexp", at};
  const Tensor reals = is_floating(x.dtype()) ? x : x.to(DType::float32);
  const Tensor top = over_several(check, max_over, reals, axes, true);
  const Tensor shift = where(lt(abs(top), std::numeric_limits<double>::infinity()), top, 0);
  const Tensor rest = log(over_several(check, sum_over, exp(reals - shift), axes, keepdim));
  return rest + shaped(shift, rest.shape());
}

Definition detail::define_max() {
  return {
      .name = "max",
      .fields = reduction_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{s.in(0).dtype, reduced_by_choice(s)}};
      },
      .run = launch_reduce<ReduceKind::max>,
      .derive =
          [](const Derivation& d, std::size_t) {
            const Shape kept = collapsed(d.in(0).shape(), axes_in(d));
            const Tensor is_maximum = eq(d.in(0), shaped(d.out(), kept)).to(d.out().dtype());
            const Tensor count = sum_over(is_maximum, axes_in(d), true);
            return shaped(d.grad(), kept) / count * is_maximum;
          },
      .keeps = Keeps::both,
  };
}

Tensor amax(const Tensor& x, Caller at) {
  return max_over(x, every_axis(x), false, at);
}

Tensor amax(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  return max_over(x, one_axis({"amax", at}, x, axis), keepdim, at);
}

Tensor amax(const Tensor& x, const Axes& axes, bool keepdim, Caller at) {
  return over_several({"amax", at}, max_over, x, axes, keepdim);
}

Tensor amin(const Tensor& x, Caller at) {
  return min_over(x, every_axis(x), false, at);
}

Tensor amin(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  return min_over(x, one_axis({"amin", at}, x, axis), keepdim, at);
}

Tensor amin(const Tensor& x, const Axes& axes, bool keepdim, Caller at) {
  return over_several({"amin", at}, min_over, x, axes, keepdim);
}

Definition detail::define_argmax() {
  return {
      .name = "argmax",
      .fields = reduction_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        return {{DType::int64, reduced_by_choice(s)}};
      },
      .run = launch_reduce<ReduceKind::argmax>,
  };
}

Tensor argmax(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  return reduce(Op::argmax, without_bools(x, at), one_axis({"argmax", at}, x, axis), keepdim, at);
}

Tensor argmin(const Tensor& x, std::int64_t axis, bool keepdim, Caller at) {
  const Frame frame(at);
  const Span axes = one_axis({"argmin", at}, x, axis);
  return argmax(mirrored(x), axes.first, keepdim);
}

Definition detail::define_log_softmax() {
  return {
      .name = "log_softmax",
      .fields = {{"axis", Kind::integer}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_floating(s.in(0));
        require_axis(s.integer(0), s.in(0).shape);
        return {s.in(0)};
      },
      .run =
          [](const Run& r) {
            const kernels::Axis axis = axis_of(r.out().shape, r.integer(0), r.integer(0) + 1);
            r.backend.launch(
                kernels::LogSoftmax{r.out().dtype, axis, r.in(0).data(), r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            const Tensor total = sum(d.grad(), d.integer(0), true);
            return d.grad() - exp(d.out()) * total;
          },
      .keeps = Keeps::outputs,
  };
}

Tensor log_softmax(const Tensor& x, std::int64_t axis, Caller at) {
  const Span axes = one_axis({"log_softmax", at}, x, axis);
  if (x.rank() == 0) return reshape(log_softmax(flatten(x, 0, at), 0, at), {}, at);
  return apply(Op::log_softmax, {x}, {axes.first}, at);
}

Tensor softmax(const Tensor& x, std::int64_t axis, Caller at) {
  const Check check{"softmax", at};
  check.floating(x.dtype());
  return exp(log_softmax(x, one_axis(check, x, axis).first, at), at);
}

}  // namespace weft
