// Ops that slide a window over images: convolution and pooling.

#include "runtime/ops/convolution.hpp"

#include <algorithm>
#include <limits>
#include <weft/functional.hpp>

#include "runtime/ops/helpers.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {

using namespace detail;

namespace {

using kernels::Pair;

// Limits the work spent on padding. Pooling has no weight whose size would bound that work.
constexpr std::int64_t max_pool_padding = 256;

Integers attribute(Size2d size) {
  return {size.height, size.width};
}

Pair require_pair(std::string_view name, const Integers& pair, std::int64_t least,
                  std::int64_t most = max_window_setting) {
  const auto in_range = [&](std::int64_t n) { return n >= least && n <= most; };
  require(pair.size() == 2 && in_range(pair[0]) && in_range(pair[1]),
          "the {} must be two numbers from {} to {}, and is {}", name, least, most, pair);
  return {pair[0], pair[1]};
}

/// Checks [batch, channels, height, width]. Only the batch may be empty, and only the channels must
/// be fixed. The height and the width may be named lengths.
void require_images(std::string_view name, std::string_view layout, const Spec& spec) {
  const Shape& shape = spec.shape;
  require_floating(spec);
  require(shape.rank() == 4, "the {} must be {}, and is {}", name, layout, shape);
  for (std::size_t i = 1; i < 4; ++i) {
    require(
        (shape[i].is_fixed() && shape[i].factor() > 0) || (i > 1 && shape[i].has_named_length()),
        "axis {} of the {} {} must have a fixed length above 0", i, name, shape);
  }
}

constexpr std::string_view image_layout = "[batch, channels, height, width]";

/// How many positions a window has along the height (0) or the width (1) of the images `x`.
Dim window_count(const kernels::Window& window, const Shape& x, std::size_t i) {
  const std::int64_t reach = window.dilation[i] * (window.kernel[i] - 1) + 1;
  const Dim room = x[i + 2] + 2 * window.padding[i];
  require(!room.is_fixed() || reach <= room.factor(),
          "a window of {} does not fit in axis {} of {}, which with padding is {}", reach, i + 2, x,
          room);
  return (room - reach) / window.stride[i] + 1;
}

/// Describes a window that slides over the images `x`. The result's sizes are meaningless along an
/// axis whose length is free.
kernels::Window slide(const Shape& x, Pair kernel, Pair stride, Pair padding, Pair dilation) {
  kernels::Window window{{x[2].factor(), x[3].factor()}, {}, kernel, stride, padding, dilation};
  for (std::size_t i = 0; i < 2; ++i) window.out[i] = window_count(window, x, i).factor();
  return window;
}

std::vector<Definition::Field> convolution_fields() {
  return {{"stride", Kind::integers},
          {"padding", Kind::integers},
          {"dilation", Kind::integers},
          {"groups", Kind::integer}};
}

/// A gradient op also has the shape of its result as an attribute, since with a stride the inputs
/// do not determine it.
std::vector<Definition::Field> gradient_fields() {
  std::vector<Definition::Field> fields = convolution_fields();
  fields.push_back({"shape", Kind::shape});
  return fields;
}

Spec convolved(const Settings& s, const Spec& x, const Spec& weight) {
  const kernels::Convolution conv = convolution(s, x, weight);
  return {x.dtype,
          {x.shape[0], conv.out_channels, window_count(conv.window, x.shape, 0),
           window_count(conv.window, x.shape, 1)}};
}

// A convolution is linear in each input, so the derivatives of conv2d and of its two gradient ops
// are again these three ops. `s` holds the attributes of any of the three.

Attributes convolution_settings(const Settings& s) {
  return {s.attributes.begin(), s.attributes.begin() + 4};
}

Tensor convolution_gradient(Op op, const Settings& s, const Tensor& gradient, const Tensor& other,
                            const Shape& shape) {
  Attributes attributes = convolution_settings(s);
  attributes.emplace_back(shape);
  return apply(op, {gradient, other}, std::move(attributes));
}

void require_gradient(const Spec& gradient, const Spec& output) {
  require(gradient == output, "the gradient {} does not fit the output {}", gradient, output);
}

std::vector<Definition::Field> pooling_fields() {
  return {{"kernel", Kind::integers}, {"stride", Kind::integers}, {"padding", Kind::integers}};
}

kernels::Window pooling(const Settings& s, const Spec& x) {
  require_images("input", image_layout, x);
  const Pair kernel = require_pair("kernel", s.integers(0), 1);
  const Pair padding = require_pair("padding", s.integers(2), 0, max_pool_padding);
  // So that every window holds some of the image.
  require(2 * padding[0] <= kernel[0] && 2 * padding[1] <= kernel[1],
          "the padding {} is more than half of the kernel {}", s.integers(2), s.integers(0));
  return slide(x.shape, kernel, require_pair("stride", s.integers(1), 1), padding, {1, 1});
}

Spec pooled(const Settings& s, const Spec& x) {
  const kernels::Window window = pooling(s, x);
  return {
      x.dtype,
      {x.shape[0], x.shape[1], window_count(window, x.shape, 0), window_count(window, x.shape, 1)}};
}

/// For each window of a max pool over `x`, the element of `values` at the position of the window's
/// maximum.
Tensor at_maxima(const Settings& s, const Tensor& values, const Tensor& x) {
  const kernels::Window window = pooling(s, spec_of(x));
  // [windows, kernel]. A position in the padding repeats the nearest one, which is in the window.
  const auto positions = [&](std::size_t axis) {
    const Tensor starts = arange(window.out[axis], x.place()) * window.stride[axis];
    const Tensor offsets = arange(window.kernel[axis], x.place()) - window.padding[axis];
    return clamp(unsqueeze(starts, 1) + offsets, 0, window.in[axis] - 1);
  };
  const Tensor rows = reshape(positions(0), {window.out[0], 1, window.kernel[0], 1});
  const Tensor index = flatten(rows * window.in[1] + unsqueeze(positions(1), 1));
  const Shape out = pooled(s, spec_of(x)).shape;
  const auto windows_of = [&](const Tensor& images) {
    return reshape(index_select(flatten(images, 2), 2, index),
                   {out.numel(), window.kernel[0] * window.kernel[1]});
  };
  return reshape(gather(windows_of(values), 1, argmax(windows_of(x), 1, true)), out);
}

}  // namespace

kernels::Convolution detail::convolution(const Settings& s, const Spec& x, const Spec& weight) {
  const Shape& w = weight.shape;
  require_images("input", image_layout, x);
  require_images("weight", "[out, in / groups, height, width]", weight);
  require(!w.has_named_length(), "the weight {} must have fixed lengths", w);
  require_same_type(x, weight);
  const std::int64_t groups = s.integer(3);
  require(groups > 0 && w[0].is_fixed() && w[0].factor() > 0 && w[0].factor() % groups == 0,
          "the weight {} cannot be split into {} groups", w, groups);
  require(x.shape[1] == w[1] * groups,
          "the input {} must have the {} channels that the weight {} takes", x.shape, w[1] * groups,
          w);
  const kernels::Window window = slide(
      x.shape, require_pair("kernel", {w[2], w[3]}, 1), require_pair("stride", s.integers(0), 1),
      require_pair("padding", s.integers(1), 0), require_pair("dilation", s.integers(2), 1));
  // A kernel may unfold all the windows into one buffer (im2col), so check that buffer's size too.
  Spec{x.dtype, {x.shape[0], x.shape[1], w[2], w[3], window.out[0], window.out[1]}}.check();
  return {x.dtype, x.shape[0].factor(), x.shape[1], w[0], groups, window};
}

// Inputs: x, the weight, and perhaps a bias.
Definition detail::define_conv2d() {
  return {
      .name = "conv2d",
      .min_inputs = 2,
      .max_inputs = 3,
      .fields = convolution_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec out = convolved(s, s.in(0), s.in(1));
        if (s.inputs.size() == 3) {
          require(s.in(2) == Spec{out.dtype, {out.shape[1]}},
                  "the bias {} does not fit the weight {}", s.in(2), s.in(1));
        }
        return {out};
      },
      .run =
          [](const Run& r) {
            const void* bias = r.inputs.size() == 3 ? r.in(2).data() : nullptr;
            r.backend.launch(kernels::Conv2d{convolution(r, r.in(0).spec, r.in(1).spec),
                                             r.in(0).data(), r.in(1).data(), bias, r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            if (input == 2) return flatten(sum_to(d.grad(), {d.in(2).size(0), 1, 1}));
            return convolution_gradient(input == 0 ? Op::conv2d_input_grad : Op::conv2d_weight_grad,
                                        d, d.grad(), d.in(1 - input), d.in(input).shape());
          },
      .keeps = Keeps::inputs,
  };
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv2dOptions& options, Caller at) {
  std::vector<Tensor> inputs{x, weight};
  if (bias) inputs.push_back(*bias);
  return apply(Op::conv2d, std::move(inputs),
               {attribute(options.stride), attribute(options.padding), attribute(options.dilation),
                options.groups},
               at);
}

// Inputs: the output's gradient, and the weight.
Definition detail::define_conv2d_input_grad() {
  return {
      .name = "conv2d_input_grad",
      .min_inputs = 2,
      .fields = gradient_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec x{s.in(0).dtype, s.shape(4)};
        x.check();
        require_gradient(s.in(0), convolved(s, x, s.in(1)));
        return {x};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Conv2dInputGrad{convolution(r, r.out(), r.in(1).spec),
                                                      r.in(0).data(), r.in(1).data(),
                                                      r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            if (input == 0) return apply(Op::conv2d, {d.grad(), d.in(1)}, convolution_settings(d));
            return convolution_gradient(Op::conv2d_weight_grad, d, d.in(0), d.grad(),
                                        d.in(1).shape());
          },
      .keeps = Keeps::inputs,
  };
}

// Inputs: the output's gradient, and x.
Definition detail::define_conv2d_weight_grad() {
  return {
      .name = "conv2d_weight_grad",
      .min_inputs = 2,
      .fields = gradient_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        const Spec weight{s.in(0).dtype, s.shape(4)};
        weight.check();
        require_gradient(s.in(0), convolved(s, s.in(1), weight));
        return {weight};
      },
      .run =
          [](const Run& r) {
            r.backend.launch(kernels::Conv2dWeightGrad{convolution(r, r.in(1).spec, r.out()),
                                                       r.in(0).data(), r.in(1).data(),
                                                       r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t input) {
            if (input == 0) return apply(Op::conv2d, {d.in(1), d.grad()}, convolution_settings(d));
            return convolution_gradient(Op::conv2d_input_grad, d, d.in(0), d.grad(),
                                        d.in(1).shape());
          },
      .keeps = Keeps::inputs,
  };
}

Definition detail::define_max_pool2d() {
  return {
      .name = "max_pool2d",
      .fields = pooling_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> { return {pooled(s, s.in(0))}; },
      .run =
          [](const Run& r) {
            const Spec& x = r.in(0).spec;
            r.backend.launch(kernels::MaxPool2d{x.dtype, x.shape[0] * x.shape[1], pooling(r, x),
                                                r.in(0).data(), r.allocate()});
          },
      .derive =
          [](const Derivation& d, std::size_t) {
            return apply(Op::max_pool2d_grad, {d.grad(), d.in(0)}, d.attributes);
          },
      .keeps = Keeps::inputs,
  };
}

std::int64_t detail::ceil_mode_overhang(const Dim& length, std::int64_t kernel, std::int64_t stride,
                                        std::int64_t padding) {
  const auto is_valid = [](std::int64_t n) { return n >= 0 && n <= max_window_setting; };
  // The op refuses other settings.
  if (!is_valid(kernel) || !is_valid(stride) || !is_valid(padding) || stride == 0) return 0;
  const std::int64_t most = std::max<std::int64_t>(std::min(stride, kernel - padding) - 1, 0);
  if (!length.is_fixed()) return most;
  const std::int64_t needed = (stride - (length.factor() + 2 * padding - kernel) % stride) % stride;
  return needed <= most ? needed : 0;
}

Tensor max_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options, Caller at) {
  const Size2d stride = options.stride.value_or(kernel);
  const Size2d padding = options.padding;
  Tensor images = x;
  if (options.ceil_mode && x.rank() == 4) {
    images = pad(x,
                 {0, ceil_mode_overhang(x.size(3), kernel.width, stride.width, padding.width), 0,
                  ceil_mode_overhang(x.size(2), kernel.height, stride.height, padding.height)},
                 {.value = -std::numeric_limits<double>::infinity()}, at);
  }
  return apply(Op::max_pool2d, {images}, {attribute(kernel), attribute(stride), attribute(padding)},
               at);
}

// Inputs: the output's gradient, and x.
Definition detail::define_max_pool2d_grad() {
  return {
      .name = "max_pool2d_grad",
      .min_inputs = 2,
      .fields = pooling_fields(),
      .infer = [](const Signature& s) -> std::vector<Spec> {
        require_gradient(s.in(0), pooled(s, s.in(1)));
        return {s.in(1)};
      },
      .run =
          [](const Run& r) {
            const Spec& x = r.in(1).spec;
            r.backend.launch(kernels::MaxPool2dGrad{x.dtype, x.shape[0] * x.shape[1], pooling(r, x),
                                                    r.in(0).data(), r.in(1).data(), r.allocate()});
          },
      .derive = [](const Derivation& d, std::size_t) { return at_maxima(d, d.grad(), d.in(1)); },
      .keeps = Keeps::inputs,
      .constant_inputs = 0b10,
  };
}

}  // namespace weft
