// 3-D and transposed convolution. Each stays a single op in a plan. Where it runs, the depth is
// folded into the channels, and the kernels of conv2d and of its gradient do the arithmetic.

#include <algorithm>
#include <weft/functional.hpp>

#include "runtime/ops/convolution.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

// The attributes of both ops. Each list has a number for each axis after the channels.
enum Setting : std::uint8_t { strides, paddings, dilations, group_count, output_paddings };

Integers listed(Size2d size) {
  return {size.height, size.width};
}

Integers listed(Size3d size) {
  return {size.depth, size.height, size.width};
}

/// The attributes of the conv2d over the last two axes.
Attributes plane_settings(const Settings& s) {
  const auto last_two = [&](Setting i) {
    return Integers(s.integers(i).end() - 2, s.integers(i).end());
  };
  return {last_two(strides), last_two(paddings), last_two(dilations), s.integer(group_count)};
}

/// How far the kernel reaches along one of the axes after the channels.
std::int64_t reach_of(const Settings& s, const Shape& weight, std::size_t i) {
  return s.integers(dilations)[i] * (weight[i + 2].factor() - 1) + 1;
}

/// Checks what the two ops have in common.
void require_windows(const Signature& s) {
  const Shape& x = s.in(0).shape;
  const Shape& weight = s.in(1).shape;
  require_floating(s.in(0));
  require_same_type(s.in(0), s.in(1));
  require(weight.rank() == x.rank() && weight.is_fixed() && weight.numel() != Dim(0),
          "the weight {} does not fit the input {}", weight, x);
  const auto require_sizes = [&](std::string_view name, const Integers& sizes, std::int64_t least) {
    const auto fits = [&](std::int64_t n) { return n >= least && n <= max_window_setting; };
    require(sizes.size() == x.rank() - 2 && std::ranges::all_of(sizes, fits),
            "the {} must be {} numbers from {} to {}, and is {}", name, x.rank() - 2, least,
            max_window_setting, sizes);
  };
  require_sizes("kernel", Integers(weight.begin() + 2, weight.end()), 1);
  require_sizes("stride", s.integers(strides), 1);
  require_sizes("padding", s.integers(paddings), 0);
  require_sizes("dilation", s.integers(dilations), 1);
  if (s.attributes.size() > output_paddings) {
    require_sizes("output padding", s.integers(output_paddings), 0);
  }
  for (std::size_t i = 1; i < x.rank(); ++i) {
    require((x[i].is_fixed() && x[i].factor() > 0) || (i > 1 && x[i].has_named_length()),
            "axis {} of the input {} must have a fixed length above 0", i, x);
  }
  const std::int64_t groups = s.integer(group_count);
  require(groups > 0 && weight[0].factor() % groups == 0,
          "the weight {} cannot be split into {} groups", weight, groups);
}

void require_channels_and_bias(const Signature& s, const Dim& in, const Dim& out) {
  require(s.in(0).shape[1] == in, "the input {} must have the {} channels that the weight {} takes",
          s.in(0).shape, in, s.in(1).shape);
  if (s.inputs.size() < 3) return;
  require(s.in(2) == Spec{s.in(0).dtype, {out}}, "the bias {} does not fit the weight {}", s.in(2),
          s.in(1));
}

/// The weight [a, b, depth, height, width] as that of a conv2d.
Shape folded(const Shape& weight) {
  return spliced(weight, 1, 3, {weight[1] * weight[2]});
}

/// How windows slide along the depth.
struct DepthWindows {
  std::int64_t count;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t dilation;
};

DepthWindows depth_windows(const Settings& s, std::int64_t count, const Shape& weight) {
  return {count, weight[2], s.integers(strides)[0], s.integers(paddings)[0],
          s.integers(dilations)[0]};
}

/// For each volume, window, channel and tap, in that order: its plane among all those of `volumes`.
/// The padding is one more plane, after the last.
Tensor planes_of_windows(const DepthWindows& windows, const Shape& volumes, const Place& place) {
  const std::int64_t batch = volumes[0];
  const std::int64_t channels = volumes[1];
  const std::int64_t depth = volumes[2];
  const Tensor starts = arange(windows.count, place) * windows.stride - windows.padding;
  const Tensor positions =
      reshape(starts, {windows.count, 1, 1}) + arange(windows.taps, place) * windows.dilation;
  const Tensor firsts = reshape(arange(batch * channels, place) * depth, {batch, 1, channels, 1});
  const Tensor outside = maximum(lt(positions, 0), ge(positions, depth));
  return flatten(where(outside, batch * channels * depth, firsts + positions));
}

/// Images with the planes under one window as their channels.
Tensor unfold_depth(const Tensor& volumes, const DepthWindows& windows) {
  const Shape x = volumes.shape();
  Tensor planes = reshape(volumes, {x[0] * x[1] * x[2], x[3], x[4]});
  if (windows.padding > 0)
    planes = cat({planes, zeros({1, x[3], x[4]}, planes.dtype(), planes.place())}, 0);
  return reshape(index_select(planes, 0, planes_of_windows(windows, x, planes.place())),
                 {x[0] * windows.count, x[1] * windows.taps, x[3], x[4]});
}

/// The transpose of unfold_depth(): adds each plane of the images to its place in the volumes.
Tensor fold_depth(const Tensor& images, const DepthWindows& windows, const Shape& out) {
  if (windows.taps == windows.stride && windows.padding == 0 && windows.dilation == 1 &&
      out[2] == Dim(windows.count * windows.taps)) {
    const Shape split{out[0], windows.count, out[1], out[3] * out[4] * windows.taps};
    return reshape(transpose(reshape(images, split), 1, 2), out);
  }
  const std::int64_t planes = out[0] * out[1] * out[2];
  const Tensor sums = apply(Op::scatter_add,
                            {reshape(images, {images.size(0) * images.size(1), out[3], out[4]}),
                             planes_of_windows(windows, out, images.place())},
                            {std::int64_t{0}, planes + 1});
  return reshape(slice(sums, 0, 0, planes), out);
}

/// An image for each volume and each position along its depth.
Tensor depth_as_batch(const Tensor& volumes) {
  const Shape x = volumes.shape();
  return reshape(transpose(volumes, 1, 2), {x[0] * x[2], x[1], x[3], x[4]});
}

/// Adds the bias to `y`, if the op's inputs have one.
Tensor plus_bias(const Tensor& y, std::span<const Tensor> inputs) {
  if (inputs.size() < 3) return y;
  return y + reshape(inputs[2], with_length(Integers(y.rank() - 1, 1), 0, y.size(1)));
}

Shape volume_shape(const Settings& s, const Shape& x, const Shape& weight) {
  Shape out{x[0], weight[0]};
  for (std::size_t i = 0; i < 3; ++i) {
    const Dim room = x[i + 2] + 2 * s.integers(paddings)[i];
    require(!room.is_fixed() || reach_of(s, weight, i) <= room.factor(),
            "a window of {} does not fit in axis {} of {}, which with padding is {}",
            reach_of(s, weight, i), i + 2, x, room);
    out.push_back((room - reach_of(s, weight, i)) / s.integers(strides)[i] + 1);
  }
  return out;
}

std::vector<Spec> infer_conv3d(const Signature& s) {
  const auto& [dtype, x] = s.in(0);
  const Shape& weight = s.in(1).shape;
  require(x.rank() == 5, "the input must be [batch, channels, depth, height, width], and is {}", x);
  require_windows(s);
  require_channels_and_bias(s, weight[1] * s.integer(group_count), weight[0]);
  const Shape out = volume_shape(s, x, weight);
  Spec{dtype, with_length(x, 2, x[2] + 2 * s.integers(paddings)[0])}.check();
  const Spec windows{dtype, {x[0] * out[2], x[1] * weight[2], x[3], x[4]}};
  windows.check();
  convolution({plane_settings(s)}, windows, {dtype, folded(weight)});
  return {{dtype, out}};
}

std::vector<Tensor> convolve_volumes(const Settings& s, std::span<const Tensor> inputs) {
  const Shape x = inputs[0].shape();
  const Shape weight = inputs[1].shape();
  const Shape out = volume_shape(s, x, weight);
  const auto convolve = [&](const Tensor& images) {
    std::vector<Tensor> operands{images, reshape(inputs[1], folded(weight))};
    if (inputs.size() == 3) operands.push_back(inputs[2]);
    return apply(Op::conv2d, std::move(operands), plane_settings(s));
  };
  const auto is_pointwise = [&](std::size_t i) {
    return weight[i + 2] == one && s.integers(strides)[i] == 1 && s.integers(paddings)[i] == 0;
  };
  if (is_pointwise(0) && is_pointwise(1)) {
    return {reshape(convolve(reshape(inputs[0], {x[0], x[1], x[2] * x[3], x[4]})), out)};
  }
  // The taps along the depth multiply the channels of either the input or the output, and so the
  // memory that is moved. The smaller of the two takes them.
  const DepthWindows windows = depth_windows(s, out[2], weight);
  if (windows.stride == 1 && out[2] == x[2] && out[1].factor() < x[1].factor()) {
    const Tensor filters = reshape(transpose(inputs[1], 1, 2),
                                   {weight[0] * weight[2], weight[1], weight[3], weight[4]});
    const Tensor planes =
        apply(Op::conv2d, {depth_as_batch(inputs[0]), filters}, plane_settings(s));
    const DepthWindows reversed{x[2], windows.taps, 1, -windows.padding, -windows.dilation};
    return {plus_bias(fold_depth(planes, reversed, out), inputs)};
  }
  const Tensor y = convolve(unfold_depth(inputs[0], windows));
  return {transpose(reshape(y, {x[0], out[2], out[1], out[3], out[4]}), 1, 2)};
}

Shape transposed_shape(const Settings& s, const Shape& x, const Shape& weight) {
  Shape out{x[0], weight[1] * s.integer(group_count)};
  for (std::size_t i = 0; i + 2 < x.rank(); ++i) {
    const std::int64_t more = s.integers(output_paddings)[i];
    require(more < std::max(s.integers(strides)[i], s.integers(dilations)[i]),
            "the output padding {} must be less than the stride or the dilation",
            s.integers(output_paddings));
    out.push_back((x[i + 2] - 1) * s.integers(strides)[i] + reach_of(s, weight, i) + more -
                  2 * s.integers(paddings)[i]);
    require(out[i + 2].factor() > 0, "the padding {} leaves nothing of the result for {}",
            s.integers(paddings), x);
  }
  return out;
}

std::vector<Spec> infer_transposed(const Signature& s) {
  const auto& [dtype, x] = s.in(0);
  const Shape& weight = s.in(1).shape;
  require(x.rank() == 4 || x.rank() == 5,
          "the input must be [batch, channels] and two or three more axes, and is {}", x);
  require_windows(s);
  const Shape out = transposed_shape(s, x, weight);
  require_channels_and_bias(s, weight[0], out[1]);
  const bool is_volume = x.rank() == 5;
  if (is_volume) Spec{dtype, with_length(out, 2, out[2] + 2 * s.integers(paddings)[0])}.check();
  const Spec planes{dtype,
                    is_volume ? Shape{x[0] * x[2], out[1] * weight[2], out[3], out[4]} : out};
  planes.check();
  convolution({plane_settings(s)}, planes, {dtype, is_volume ? folded(weight) : weight});
  return {{dtype, out}};
}

/// A transposed convolution of images is the gradient of a conv2d for its input.
Tensor transposed_planes(const Settings& s, Tensor x, const Tensor& weight, const Shape& out) {
  // An output padding of a whole stride makes room for one more window, whose input is zero.
  const auto more = [&](std::size_t from_end) {
    const std::size_t i = s.integers(strides).size() - from_end;
    return s.integers(output_paddings)[i] / s.integers(strides)[i];
  };
  x = pad(x, {0, more(1), 0, more(2)});
  Attributes attributes = plane_settings(s);
  attributes.emplace_back(out);
  return apply(Op::conv2d_input_grad, {x, weight}, std::move(attributes));
}

Tensor transposed_volumes(const Settings& s, const Tensor& volumes, const Tensor& kernel,
                          const Shape& out) {
  const Shape x = volumes.shape();
  const Shape weight = kernel.shape();
  const Tensor planes =
      transposed_planes(s, depth_as_batch(volumes), reshape(kernel, folded(weight)),
                        {x[0] * x[2], out[1] * weight[2], out[3], out[4]});
  return fold_depth(planes, depth_windows(s, x[2], weight), out);
}

std::vector<Tensor> convolve_transposed(const Settings& s, std::span<const Tensor> inputs) {
  const Shape out = transposed_shape(s, inputs[0].shape(), inputs[1].shape());
  const Tensor y = out.rank() == 5 ? transposed_volumes(s, inputs[0], inputs[1], out)
                                   : transposed_planes(s, inputs[0], inputs[1], out);
  return {plus_bias(y, inputs)};
}

std::vector<Tensor> with_bias(const Tensor& x, const Tensor& weight,
                              const std::optional<Tensor>& bias) {
  return bias ? std::vector{x, weight, *bias} : std::vector{x, weight};
}

template <class Size>
Tensor conv_transpose(const Check& check, const Tensor& x, const Tensor& weight,
                      const std::optional<Tensor>& bias,
                      const ConvTransposeOptions<Size>& options) {
  const Integers stride = listed(options.stride);
  check(x.rank() == stride.size() + 2, "the input must have {} axes, and is {}", stride.size() + 2,
        x.shape());
  return apply(Op::conv_transpose, with_bias(x, weight, bias),
               {stride, listed(options.padding), listed(options.dilation), options.groups,
                listed(options.output_padding)},
               check.at);
}

}  // namespace

// Inputs: x, the weight, and perhaps a bias.
Definition detail::define_conv3d() {
  return {
      .name = "conv3d",
      .min_inputs = 2,
      .max_inputs = 3,
      .fields = define_conv2d().fields,
      .infer = infer_conv3d,
      .decompose = convolve_volumes,
  };
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv3dOptions& options, Caller at) {
  return apply(
      Op::conv3d, with_bias(x, weight, bias),
      {listed(options.stride), listed(options.padding), listed(options.dilation), options.groups},
      at);
}

// Over two or three axes. Inputs: x, the weight, and perhaps a bias.
Definition detail::define_conv_transpose() {
  std::vector<Definition::Field> fields = define_conv2d().fields;
  fields.push_back({"output_padding", Kind::integers});
  return {
      .name = "conv_transpose",
      .min_inputs = 2,
      .max_inputs = 3,
      .fields = std::move(fields),
      .infer = infer_transposed,
      .decompose = convolve_transposed,
  };
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose1dOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"conv_transpose1d", at};
  check(x.rank() == 3 && weight.rank() == 3, "the input {} and the weight {} must have 3 axes",
        x.shape(), weight.shape());
  const ConvTranspose2dOptions wide{{1, options.stride},
                                    {0, options.padding},
                                    {0, options.output_padding},
                                    {1, options.dilation},
                                    options.groups};
  const Tensor images = unsqueeze(x, 2);
  return squeeze(conv_transpose(check, images, unsqueeze(weight, 2), bias, wide), 2);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose2dOptions& options, Caller at) {
  return conv_transpose({"conv_transpose2d", at}, x, weight, bias, options);
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTranspose3dOptions& options, Caller at) {
  return conv_transpose({"conv_transpose3d", at}, x, weight, bias, options);
}

}  // namespace weft
