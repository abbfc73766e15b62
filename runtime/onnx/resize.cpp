// ONNX's Resize, and Upsample, which is its older form.

#include <cmath>
#include <numeric>

#include "runtime/onnx/conversion.hpp"
#include "runtime/ops/interpolate.hpp"

namespace weft::onnx {
namespace {

/// The node's attributes.
class Resizer {
 public:
  explicit Resizer(Conversion& s)
      : is_old_(s.graph.opset < 11),
        mode_(s.text("mode", "nearest")),
        coordinates_(
            s.text("coordinate_transformation_mode", is_old_ ? "asymmetric" : "half_pixel")),
        rounding_(s.text("nearest_mode", is_old_ ? "floor" : "round_prefer_floor")),
        cubic_a_(s.real("cubic_coeff_a", -0.75)) {
    support(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "the mode " + mode_);
    support(!s.flag("antialias"), "antialias");
    support(!s.flag("exclude_outside"), "exclude_outside");
    support(s.text("keep_aspect_ratio_policy", "stretch") == "stretch", "keep_aspect_ratio_policy");
    s.ignore("extrapolation_value");  // Only tf_crop_and_resize uses it.
  }

  /// `scale` is 0 if the node gives sizes.
  Tensor resized(const Tensor& x, std::int64_t axis, const Dim& out, double scale) const {
    if (out == x.size(axis) && (scale == 0 || scale == 1)) return x;
    const Tensor at = sources(x.size(axis), out, scale);
    if (mode_ == "nearest") return detail::sample_nearest(x, axis, rounded(at));
    support(is_floating(x.dtype()), "blending integers");
    return mode_ == "linear" ? detail::sample_linear(x, axis, at)
                             : detail::sample_cubic(x, axis, at, cubic_a_);
  }

 private:
  /// For each element of the result, its position in the input.
  Tensor sources(const Dim& in, const Dim& out, double scale) const {
    const auto real = [](const Dim& length) { return full({}, length, DType::float64); };
    const auto shrunk = [&](const Tensor& i) { return scale > 0 ? i / scale : i * in / out; };
    const Tensor i = arange(out).to(DType::float64);
    if (coordinates_ == "asymmetric") return shrunk(i);
    if (coordinates_ == "tf_half_pixel_for_nn") return shrunk(i + 0.5);
    if (coordinates_ == "half_pixel") return shrunk(i + 0.5) - 0.5;
    if (coordinates_ == "pytorch_half_pixel") return (shrunk(i + 0.5) - 0.5) * gt(real(out), 1);
    support(coordinates_ == "align_corners", "the coordinate mode " + coordinates_);
    // ONNX's reference and its runtimes disagree on whether such a length is rounded here.
    const double exact = scale * static_cast<double>(in.is_fixed() ? in.factor() : 1);
    support(exact == std::floor(exact),
            "align_corners with a scale that gives a fractional length");
    return i * (real(in) - 1) / maximum(real(out) - 1, 1);
  }

  Tensor rounded(const Tensor& at) const {
    if (rounding_ == "floor") return floor(at);
    if (rounding_ == "ceil") return ceil(at);
    if (rounding_ == "round_prefer_ceil") return floor(at + 0.5);
    support(rounding_ == "round_prefer_floor", "the nearest_mode " + rounding_);
    return ceil(at - 0.5);
  }

  bool is_old_;
  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  double cubic_a_;
};

std::vector<double> scales_of(Conversion& s) {
  if (const auto listed = s.find<std::vector<double>>("scales")) return *listed;
  const std::size_t input = s.graph.opset < 11 ? 1 : 2;
  if (!s.has(input)) return {};
  const Tensor& scales = s.setting(input).tensor;
  require(is_floating(scales.dtype()), "the scales must have a floating type");
  const Eagerly eagerly;
  return scales.values<double>();
}

Tensor resize(Conversion& s) {
  const Resizer resizer(s);
  Tensor x = s.in();
  Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = s.find<Integers>("axes").value_or(axes);
  const std::vector<double> scales = scales_of(s);
  const Dims sizes = scales.empty() ? s.dims(3) : Dims();
  require(scales.size() + sizes.size() == axes.size(), "needs a scale or a size for each axis");
  for (std::size_t i = axes.size(); i-- > 0;) {
    const std::int64_t axis = from_front(axes[i], rank_of(x.shape()));
    const Dim length = x.size(axis);
    if (!scales.empty()) {
      if (scales[i] == 1) continue;
      const Dim out = detail::scaled_length({"resize", Caller()}, length, scales[i]);
      x = resizer.resized(x, axis, out, scales[i]);
    } else if (const auto rows = s.graph.exported_batch;
               !rows || sizes[i] != Dim(length.at(*rows))) {
      x = resizer.resized(x, axis, sizes[i], 0);
    }
  }
  return x;
}

}  // namespace

Converters resize_ops() {
  return {
      {"Resize", {.convert = resize, .settings = 0b1110, .is_layer = true}},
      {"Upsample", {.convert = resize, .settings = 0b10, .is_layer = true}},
  };
}

}  // namespace weft::onnx
