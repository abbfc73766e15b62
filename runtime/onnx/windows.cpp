// ONNX's convolutions and pools. A sequence is treated as an image of one row.

#include <algorithm>
#include <limits>

#include "runtime/onnx/conversion.hpp"

namespace weft::onnx {
namespace {

/// Images or volumes.
Tensor as_images(const Tensor& x) {
  support(x.rank() >= 3 && x.rank() <= 5, "a window over other than one, two or three axes");
  return x.rank() == 3 ? unsqueeze(x, 2) : x;
}

Tensor like_input(const Conversion& s, const Tensor& images) {
  return s.in().rank() == 3 ? squeeze(images, 2) : images;
}

Size2d pair(const Integers& numbers) {
  return {numbers[0], numbers[1]};
}

Size3d triple(const Integers& numbers) {
  return {numbers[0], numbers[1], numbers[2]};
}

/// Reads an attribute that has `count` numbers for each axis after the channels.
Integers read_sizes(Conversion& s, const std::string& name, const Integers& otherwise,
                    std::int64_t least) {
  constexpr std::int64_t most = 65536;
  const Integers given = s.find<Integers>(name).value_or(otherwise);
  const auto fits = [&](std::int64_t n) { return n >= least && n <= most; };
  require(given.size() == otherwise.size() && std::ranges::all_of(given, fits),
          "{} must be {} numbers from {} to {}", name, otherwise.size(), least, most);
  return given;
}

/// Adds the number for the height, if the list is that of a sequence.
Integers widened(Integers numbers, std::int64_t height) {
  if (numbers.size() == 1) numbers.insert(numbers.begin(), height);
  return numbers;
}

/// The amounts for `pad`, which lists the last axis first.
Integers pad_amounts(const Integers& before, const Integers& after, std::int64_t sign = 1) {
  Integers amounts;
  for (std::size_t i = before.size(); i-- > 0;) {
    amounts.insert(amounts.end(), {sign * before[i], sign * after[i]});
  }
  return amounts;
}

/// The window of a convolution or a pool, read from its node's attributes. Each list has a number
/// for each axis of the images or volumes.
struct Window {
  explicit Window(Conversion& s, const Integers& weight_size = {}) {
    const std::size_t axes = s.in().rank() - 2;
    kernel = widened(
        read_sizes(s, "kernel_shape", weight_size.empty() ? Integers(axes) : weight_size, 1), 1);
    stride = widened(read_sizes(s, "strides", Integers(axes, 1), 1), 1);
    dilation = widened(read_sizes(s, "dilations", Integers(axes, 1), 1), 1);
    const Integers pads = read_sizes(s, "pads", Integers(2 * axes), 0);
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    before = widened({pads.begin(), middle}, 0);
    after = widened({middle, pads.end()}, 0);
    none.resize(kernel.size());
    overhang = none;
    mode = s.text("auto_pad", "NOTSET");
    support(is_same() || mode == "NOTSET" || mode == "VALID", "the auto_pad " + mode);
  }

  bool is_same() const { return mode == "SAME_UPPER" || mode == "SAME_LOWER"; }
  std::int64_t reach(std::size_t i) const { return (kernel[i] - 1) * dilation[i] + 1; }

  void share_padding(std::size_t i, std::int64_t total) {
    before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[i] = total - before[i];
  }

  /// Works out the padding of auto_pad, and the overhang of ceil_mode, for images of this shape.
  void fit(const Shape& images, bool ceil_mode = false) {
    const bool rounds_up = ceil_mode && mode == "NOTSET";
    for (std::size_t i = 0; i < kernel.size(); ++i) {
      const bool is_free = images[i + 2].has_named_length();
      support(!is_free || stride[i] == 1 || !(is_same() || rounds_up),
              "auto_pad or ceil_mode with a stride, along a free length,");
      // With a stride of 1, the padding is the same at every length.
      const std::int64_t length = is_free ? 1 : std::int64_t{images[i + 2]};
      if (is_same()) {
        const std::int64_t last = (length - 1) / stride[i] * stride[i];
        share_padding(i, std::max<std::int64_t>(last + reach(i) - length, 0));
      }
      // ceil_mode adds one more window, unless that window would start in the padding.
      const std::int64_t room = before[i] + length + after[i] - reach(i);
      const std::int64_t extra = (stride[i] - room % stride[i]) % stride[i];
      if (rounds_up && room + extra < before[i] + length) overhang[i] = extra;
    }
  }

  /// Whether Weft's pools can do the padding themselves.
  bool is_plain() const {
    const auto within_half = [](std::int64_t margin, std::int64_t size) {
      return 2 * margin <= size;
    };
    return before == after && overhang == none && std::ranges::equal(before, kernel, within_half);
  }

  Tensor padded(const Tensor& images, double fill, double beyond) const {
    const Tensor x = pad(images, pad_amounts(before, after), {.value = fill});
    return pad(x, pad_amounts(none, overhang), {.value = beyond});
  }

  std::string mode;
  Integers kernel;
  Integers stride;
  Integers dilation;
  Integers before;
  Integers after;
  Integers none;      ///< Zeros.
  Integers overhang;  ///< How far the last window extends past the padding.
};

Window window_of_weight(Conversion& s) {
  const Shape weight = s.in(1).shape();
  require(weight.rank() == s.in(0).rank(), "the weight {} does not fit the input", weight);
  return Window(s, {weight.begin() + 2, weight.end()});
}

Tensor conv(Conversion& s) {
  const Tensor x = as_images(s.in(0));
  Window w = window_of_weight(s);
  w.fit(x.shape());
  const bool even = w.before == w.after;
  const Integers& padding = even ? w.before : w.none;
  const Tensor images = even ? x : w.padded(x, 0, 0);
  const std::int64_t groups = s.integer("group", 1);
  if (x.rank() == 5) {
    return conv3d(images, s.in(1), s.maybe(2),
                  {triple(w.stride), triple(padding), triple(w.dilation), groups});
  }
  return like_input(s, conv2d(images, as_images(s.in(1)), s.maybe(2),
                              {pair(w.stride), pair(padding), pair(w.dilation), groups}));
}

Tensor transposed_conv(Conversion& s) {
  const Tensor x = as_images(s.in(0));
  Window w = window_of_weight(s);
  const std::size_t axes = s.in().rank() - 2;
  const Integers more = widened(read_sizes(s, "output_padding", Integers(axes), 0), 0);
  const bool has_size = s.node.attributes.contains("output_shape");
  const Integers size =
      has_size ? widened(read_sizes(s, "output_shape", Integers(axes), 1), 1) : w.none;
  for (std::size_t i = 0; i < w.kernel.size() && (has_size || w.is_same()); ++i) {
    const Dim length = x.shape()[i + 2];
    const Dim whole = (length - 1) * w.stride[i] + more[i] + w.reach(i);
    const std::int64_t total = whole - (has_size ? Dim(size[i]) : length * w.stride[i]);
    w.share_padding(i, std::max<std::int64_t>(total, 0));
    if (total < 0) w.after[i] = total;
  }
  const bool even = w.before == w.after;
  const Integers& padding = even ? w.before : w.none;
  const std::optional<Tensor> bias = even ? s.maybe(2) : std::nullopt;
  const std::int64_t groups = s.integer("group", 1);
  Tensor y =
      x.rank() == 5
          ? conv_transpose3d(
                x, s.in(1), bias,
                {triple(w.stride), triple(padding), triple(more), triple(w.dilation), groups})
          : conv_transpose2d(x, as_images(s.in(1)), bias,
                             {pair(w.stride), pair(padding), pair(more), pair(w.dilation), groups});
  if (!even) y = pad(y, pad_amounts(w.before, w.after, -1));
  if (!even && s.has(2)) {
    y = y + reshape(s.in(2), with_length(Integers(y.rank() - 1, 1), 0, y.size(1)));
  }
  return like_input(s, y);
}

Window pooling(Conversion& s, const Tensor& images) {
  Window w(s);
  w.fit(images.shape(), s.flag("ceil_mode"));
  support(w.dilation == Integers(w.kernel.size(), 1), "dilation");
  return w;
}

Tensor max_pool(Conversion& s) {
  const DType dtype = s.in().dtype();
  const Tensor x = as_images(s.in()).to(dtype == DType::uint8 ? DType::float32 : dtype);
  const Window w = pooling(s, x);
  s.ignore("storage_order");  // It affects only the second output, the indices.
  constexpr double lowest = -std::numeric_limits<double>::infinity();
  const Tensor images = w.is_plain() ? x : w.padded(x, lowest, lowest);
  const Integers& padding = w.is_plain() ? w.before : w.none;
  const Tensor y = x.rank() == 5
                       ? max_pool3d(images, triple(w.kernel), {triple(w.stride), triple(padding)})
                       : max_pool2d(images, pair(w.kernel), {pair(w.stride), pair(padding)});
  return like_input(s, y).to(dtype);
}

Tensor average_pool(Conversion& s) {
  const Tensor x = as_images(s.in());
  const Window w = pooling(s, x);
  const bool counts_padding = s.flag("count_include_pad");
  const auto pool = [&](const Tensor& images, const Integers& padding, bool counts) {
    return x.rank() == 5
               ? avg_pool3d(images, triple(w.kernel), {triple(w.stride), triple(padding), counts})
               : avg_pool2d(images, pair(w.kernel), {pair(w.stride), pair(padding), counts});
  };
  if (w.is_plain()) return like_input(s, pool(x, w.before, counts_padding));
  const auto means = [&](const Tensor& images, double fill) {
    return pool(w.padded(images, fill, 0), w.none, true);
  };
  const Tensor shares =
      means(ones(spliced(x.shape(), 0, 2, {1, 1}), x.dtype()), counts_padding ? 1 : 0);
  return like_input(s, means(x, 0) / shares);
}

template <Tensor (*reduce)(const Tensor&, const Axes&, bool, Caller)>
Tensor global_pool(Conversion& s) {
  Axes axes;
  for (std::int64_t axis = 2; axis < rank_of(s.in().shape()); ++axis) axes.push_back(axis);
  return axes.empty() ? s.in() : reduce(s.in(), axes, true, Caller());
}

}  // namespace

Converters window_ops() {
  Converters ops{
      {"AveragePool", {average_pool}},        {"Conv", {conv}},
      {"ConvTranspose", {transposed_conv}},   {"GlobalAveragePool", {global_pool<mean>}},
      {"GlobalMaxPool", {global_pool<amax>}}, {"MaxPool", {max_pool}},
  };
  for (auto& [name, converter] : ops) converter.is_layer = true;
  return ops;
}

}  // namespace weft::onnx
