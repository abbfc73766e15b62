// Resizing. It stays a single op in a plan, and where it runs it resamples one axis after another.

#include "runtime/ops/interpolate.hpp"

#include <cmath>

#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

using Interpolation = InterpolateOptions::Mode;

constexpr std::size_t first_scale = 3;  // The attribute with the first axis's scale factor.
constexpr double max_scale = 65536;

/// The list `weights`, shaped to broadcast along one axis of `x`.
Tensor along(const Tensor& weights, const Tensor& x, std::int64_t axis) {
  return reshape(weights, with_length(Integers(x.rank() - axis, 1), 0, weights.size(0)));
}

/// Each element `times` times, which needs no index and has a sum as its derivative.
Tensor repeated_along(const Tensor& x, std::int64_t axis, std::int64_t times) {
  const Shape shape = x.shape();
  const Dim outer = part_of(shape, 0, axis + 1).numel();
  const Dim inner = part_of(shape, axis + 1, shape.rank()).numel();
  return reshape(broadcast_to(reshape(x, {outer, 1, inner}), {outer, times, inner}),
                 with_length(shape, axis, shape[axis] * times));
}

/// Resizes one axis to `out`. A `scale` above 0 is used for the positions, in place of the ratio of
/// the lengths. The arithmetic is PyTorch's, in its type, since rounding decides which is nearest.
Tensor resized(const Tensor& x, std::int64_t axis, const Dim& out, double scale, Interpolation mode,
               bool align_corners) {
  const Dim in = x.size(axis);
  if (in == out) return x;
  const bool is_nearest = mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
  if (is_nearest && out == in * 2 && (scale == 0 || scale == 2)) return repeated_along(x, axis, 2);

  const DType real = is_nearest ? DType::float32 : x.dtype();
  const auto number = [&](const Operand& value) { return full({}, value, real, x.place()); };
  const Tensor i = arange(out, x.place()).to(real);
  Tensor positions;
  if (align_corners) {
    const Tensor span = number(in) - 1;
    positions = i * (span / maximum(number(out) - 1, 1));
  } else {
    const Tensor step = scale > 0 ? number(1 / scale) : number(in) / out;
    if (mode == Interpolation::nearest) return sample_nearest(x, axis, floor(i * step));
    const Tensor centres = (i + 0.5) * step;
    if (is_nearest) return sample_nearest(x, axis, floor(centres));
    positions = centres - 0.5;
  }
  return mode == Interpolation::linear ? sample_linear(x, axis, positions)
                                       : sample_cubic(x, axis, positions);
}

}  // namespace

Dim detail::scaled_length(const Check& check, const Dim& length, double scale) {
  check(scale > 0 && scale <= max_scale, "a scale factor must be above 0 and at most {}, and is {}",
        max_scale, scale);
  if (length.is_fixed())
    return static_cast<std::int64_t>(static_cast<double>(length.factor()) * scale);
  constexpr std::int64_t parts = 1024;
  const double whole = scale * parts;
  check(whole == std::floor(whole),
        "for the free length {}, the scale factor must be a multiple of 1/{}, and is {}", length,
        parts, scale);
  return length * static_cast<std::int64_t>(whole) / parts;
}

Tensor detail::sample_nearest(const Tensor& x, std::int64_t axis, const Tensor& positions) {
  const Tensor last = full({}, x.size(axis), DType::int64, x.place()) - 1;
  return index_select(x, axis, clamp(positions.to(DType::int64), 0, last));
}

Tensor detail::sample_linear(const Tensor& x, std::int64_t axis, const Tensor& positions) {
  const Tensor inside = relu(positions);
  const Tensor before = floor(inside);
  const Tensor share = along((inside - before).to(x.dtype()), x, axis);
  const Tensor first = sample_nearest(x, axis, before) * (1 - share);
  return first + sample_nearest(x, axis, before + 1) * share;
}

Tensor detail::sample_cubic(const Tensor& x, std::int64_t axis, const Tensor& positions, double a) {
  const Tensor before = floor(positions);
  Tensor total;
  for (const int offset : {-1, 0, 1, 2}) {
    const Tensor d = abs(positions - before - offset).to(x.dtype());
    const bool is_near = offset == 0 || offset == 1;
    const Tensor weights =
        is_near ? (d * (a + 2) - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
    const Tensor tap = sample_nearest(x, axis, before + offset);
    const Tensor term = tap * along(weights, x, axis);
    total = total.defined() ? total + term : term;
  }
  return total;
}

// A scale factor is 0 if the size was given in its place. The decomposition takes free lengths too.
Definition detail::define_interpolate() {
  return {
      .name = "interpolate",
      .fields = {{"size", Kind::shape},
                 {"mode", Kind::integer},
                 {"align_corners", Kind::integer},
                 {"scale0", Kind::real},
                 {"scale1", Kind::real},
                 {"scale2", Kind::real}},
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Shape& x = s.in(0).shape;
        const Shape& size = s.shape(0);
        const std::int64_t mode = s.integer(1);
        require(size.rank() >= 1 && size.rank() <= 3 && x.rank() == size.rank() + 2,
                "the input {} cannot be resized to {}", x, size);
        require(mode >= 0 && mode <= static_cast<std::int64_t>(Interpolation::cubic),
                "there is no mode {}", mode);
        const bool blends = mode >= static_cast<std::int64_t>(Interpolation::linear);
        require(!require_flag(s.integer(2)) || blends, "the nearest modes have no align_corners");
        if (blends) require_floating(s.in(0));
        Spec out = s.in(0);
        for (std::size_t i = size.rank(); i-- > 0;) {
          require(x[i + 2].factor() > 0 && size[i].factor() > 0,
                  "the input {} cannot be resized to {}", x, size);
          const double scale = s.real(first_scale + i);
          require(scale >= 0 && scale <= max_scale, "the scale factor {} is out of range", scale);
          out.shape[i + 2] = size[i];
          out.check();
        }
        return {out};
      },
      .decompose = [](const Settings& s, std::span<const Tensor> inputs) -> std::vector<Tensor> {
        Tensor x = reshape(inputs[0], inputs[0].shape());
        for (std::int64_t i = rank_of(s.shape(0)); i-- > 0;) {
          x = resized(x, i + 2, s.shape(0)[i], s.real(first_scale + i),
                      static_cast<Interpolation>(s.integer(1)), s.integer(2) != 0);
        }
        return {x};
      },
  };
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options, Caller at) {
  const Check check{"interpolate", at};
  const auto& [size, scales, mode, align_corners] = options;
  check(x.rank() >= 3 && x.rank() <= 5,
        "the input must be [batch, channels] and one to three more axes, and is {}", x.shape());
  check(size.empty() != scales.empty(), "needs either a size or a scale factor");
  const std::size_t axes = x.rank() - 2;
  const std::size_t given = size.size() + scales.size();
  check(given == 1 || given == axes, "{} needs one number or {}, and got {}", x.shape(), axes,
        given);
  Attributes attributes{
      Shape(), static_cast<std::int64_t>(mode), std::int64_t{align_corners ? 1 : 0}, 0.0, 0.0, 0.0};
  for (std::size_t i = 0; i < axes; ++i) {
    std::get<Shape>(attributes[0])
        .push_back(scales.empty() ? size[i % given]
                                  : scaled_length(check, x.shape()[i + 2], scales[i % given]));
    if (!scales.empty()) attributes[first_scale + i] = scales[i % given];
  }
  return apply(Op::interpolate, {x}, std::move(attributes), at);
}

}  // namespace weft
