// Average, adaptive and 3-d pooling, and 1-d convolution and pooling, composed of other ops such as
// those in convolution.cpp. The 1-d functions treat a sequence as an image of one row.

#include <array>
#include <weft/functional.hpp>

#include "runtime/ops/convolution.hpp"
#include "runtime/ops/helpers.hpp"

namespace weft {

using namespace detail;

namespace {

// An adaptive pool may cost a few instructions for each row and column of its result.
constexpr std::int64_t max_adaptive_size = 65536;

void check_windowed(const Check& check, const Tensor& x, std::size_t rank) {
  const Shape shape = x.shape();
  check.floating(x.dtype());
  check(shape.rank() == rank, "the input must be [batch, channels, {}], and is {}",
        std::array{"length", "height, width", "depth, height, width"}[rank - 3], shape);
  for (std::size_t i = 1; i < rank; ++i) {
    check((shape[i].is_fixed() && shape[i].factor() > 0) || (i > 1 && shape[i].has_named_length()),
          "axis {} of the input {} must have a fixed length above 0", i, shape);
  }
}

Tensor as_images(const Check& check, const Tensor& x) {
  check_windowed(check, x, 3);
  return unsqueeze(x, 2);
}

/// The mean of each tile. The tiles must fill the images exactly.
Tensor tile_means(const Tensor& x, Size2d tile) {
  const Shape shape = x.shape();
  const Dim rows = shape[2] / tile.height;
  const Dim columns = shape[3] / tile.width;
  return mean(reshape(x, {shape[0], shape[1], rows, tile.height, columns, tile.width}), {3, 5},
              false);
}

Tensor tile_maxima(const Tensor& x, Size2d tile) {
  return max_pool2d(x, tile);
}

using Tiling = Tensor (*)(const Tensor& x, Size2d tile);

/// Pools the height (axis 2) or the width (3) down, or up, to `out`.
Tensor adapt_axis(Tiling pool, const Tensor& x, std::int64_t axis, std::int64_t out) {
  const std::int64_t length = x.size(axis);
  const auto tile = [&](std::int64_t n) { return axis == 2 ? Size2d(n, 1) : Size2d(1, n); };
  if (length % out == 0) return length == out ? x : pool(x, tile(length / out));
  std::vector<Tensor> parts;
  for (std::int64_t i = 0; i < out; ++i) {
    const std::int64_t start = i * length / out;
    const std::int64_t stop = ((i + 1) * length + out - 1) / out;
    parts.push_back(pool(slice(x, axis, start, stop), tile(stop - start)));
  }
  return cat(parts, axis);
}

Tensor adapt(const Check& check, Tiling pool, const Tensor& x, Size2d out) {
  check_windowed(check, x, 4);
  for (const std::int64_t length : {out.height, out.width}) {
    check(length > 0 && length <= max_adaptive_size, "the size must be from 1 to {}, and is {}",
          max_adaptive_size, length);
  }
  if (!x.size(2).is_fixed() || !x.size(3).is_fixed()) {
    check(out.height == 1 && out.width == 1, "{} has a free length, so the size must be 1",
          x.shape());
    if (pool == tile_means) return mean(x, {2, 3}, true);
    const Tensor pixels = flatten(x, 2);
    return unsqueeze(gather(pixels, 2, argmax(detach(pixels), 2, true)), 3);
  }
  const std::int64_t height = x.size(2);
  const std::int64_t width = x.size(3);
  if (height % out.height == 0 && width % out.width == 0) {
    return pool(x, {height / out.height, width / out.width});
  }
  // Pool within each row first, so that a tie goes to the first maximum in row-major order.
  return adapt_axis(pool, adapt_axis(pool, x, 3, out.width), 2, out.height);
}

Tensor average(const Check& check, const Tensor& x, Size2d kernel,
               const AvgPool2dOptions& options) {
  check_windowed(check, x, 4);
  const Shape shape = x.shape();
  const Size2d stride = options.stride.value_or(kernel);
  const Size2d padding = options.padding;
  const auto overhang = [&](const Dim& axis, std::int64_t size, std::int64_t step,
                            std::int64_t margin) {
    return options.ceil_mode ? ceil_mode_overhang(axis, size, step, margin) : 0;
  };
  const auto tiles = [&](const Dim& axis, std::int64_t size, std::int64_t step,
                         std::int64_t margin) {
    check(size > 0 && step > 0, "the kernel {} and the stride {} must be above 0", size, step);
    check(margin >= 0 && margin <= size / 2, "the padding {} is not within half of the kernel {}",
          margin, size);
    if (!axis.is_fixed()) return false;
    const std::int64_t length = axis;
    check(size - 2 * margin - overhang(axis, size, step, margin) <= length,
          "a window of {} does not fit in a length of {}", size, length);
    return margin == 0 && step == size && length % size == 0;
  };
  const bool rows_tile = tiles(shape[2], kernel.height, stride.height, padding.height);
  const bool columns_tile = tiles(shape[3], kernel.width, stride.width, padding.width);
  if (rows_tile && columns_tile) return tile_means(x, kernel);
  // Some models pool globally by a window far larger than the image, too large to pad up to.
  const auto covers = [](const Dim& axis, std::int64_t size, std::int64_t margin) {
    return axis.is_fixed() && margin == 0 && size >= axis.factor();
  };
  if (options.ceil_mode && covers(shape[2], kernel.height, padding.height) &&
      covers(shape[3], kernel.width, padding.width)) {
    return mean(x, {2, 3}, true);
  }

  const Tensor box = ones({1, 1, kernel.height, kernel.width}, x.dtype(), x.place());
  const auto totals = [&](const Tensor& planes) {
    return conv2d(planes, box, {}, {.stride = stride, .padding = padding});
  };
  const std::int64_t below = overhang(shape[2], kernel.height, stride.height, padding.height);
  const std::int64_t beside = overhang(shape[3], kernel.width, stride.width, padding.width);
  const Tensor planes = reshape(x, {shape[0] * shape[1], 1, shape[2], shape[3]});
  Tensor means;
  if (below == 0 && beside == 0) {
    const Tensor sums = totals(planes);
    means = options.count_include_pad
                ? sums / box.numel()
                : sums / totals(ones({1, 1, shape[2], shape[3]}, x.dtype(), x.place()));
  } else {
    // What a window covers past the padding never counts.
    const Tensor counted = pad(ones({1, 1, shape[2], shape[3]}, x.dtype(), x.place()),
                               {padding.width, padding.width, padding.height, padding.height},
                               {.value = options.count_include_pad ? 1.0 : 0.0});
    const Tensor counts = conv2d(pad(counted, {0, beside, 0, below}), box, {}, {.stride = stride});
    means = totals(pad(planes, {0, beside, 0, below})) / counts;
  }
  return reshape(means, spliced(means.shape(), 0, 2, {shape[0], shape[1]}));
}

/// Pools each plane of the volumes, and then their depth, so that a tie goes to the first maximum
/// in row-major order. `pool(images, size)` pools images by the part of a Size3d that `size` picks,
/// in which the second argument stands for an axis that is left as it is.
template <class Pool>
Tensor pool_volumes(const Check& check, const Tensor& x, const Pool& pool) {
  check_windowed(check, x, 5);
  const Shape in = x.shape();
  const auto of_plane = [](Size3d size, std::int64_t) { return Size2d(size.height, size.width); };
  const auto of_depth = [](Size3d size, std::int64_t plain) { return Size2d(size.depth, plain); };
  const Tensor planes = pool(reshape(x, {in[0] * in[1] * in[2], 1, in[3], in[4]}), of_plane);
  const Dim height = planes.size(2);
  const Dim width = planes.size(3);
  const Tensor y = pool(reshape(planes, {in[0], in[1], in[2], height * width}), of_depth);
  return reshape(y, {in[0], in[1], y.size(2), height, width});
}

Tensor adapt_volumes(const Check& check, Tiling tiling, const Tensor& x, Size3d out) {
  return pool_volumes(check, x, [&](const Tensor& images, const auto& size) {
    return adapt(check, tiling, images, size(out, images.size(3).factor()));
  });
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv1dOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"conv1d", at};
  check(weight.rank() == 3, "the weight must be [out, in / groups, length], and is {}",
        weight.shape());
  const Tensor images = as_images(check, x);
  const Conv2dOptions wide{
      {1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
  return squeeze(conv2d(images, unsqueeze(weight, 2), bias, wide), 2);
}

Tensor max_pool1d(const Tensor& x, std::int64_t kernel, const Pool1dOptions& options, Caller at) {
  const Frame frame(at);
  const Pool2dOptions wide{
      Size2d(1, options.stride.value_or(kernel)), {0, options.padding}, options.ceil_mode};
  return squeeze(max_pool2d(as_images({"max_pool1d", at}, x), {1, kernel}, wide), 2);
}

Tensor avg_pool1d(const Tensor& x, std::int64_t kernel, const AvgPool1dOptions& options,
                  Caller at) {
  const Frame frame(at);
  const Check check{"avg_pool1d", at};
  const AvgPool2dOptions wide{Size2d(1, options.stride.value_or(kernel)),
                              {0, options.padding},
                              options.count_include_pad,
                              options.ceil_mode};
  return squeeze(average(check, as_images(check, x), {1, kernel}, wide), 2);
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel, const AvgPool2dOptions& options, Caller at) {
  const Frame frame(at);
  return average({"avg_pool2d", at}, x, kernel, options);
}

Tensor max_pool3d(const Tensor& x, Size3d kernel, const Pool3dOptions& options, Caller at) {
  const Frame frame(at);
  return pool_volumes({"max_pool3d", at}, x, [&](const Tensor& images, const auto& size) {
    return max_pool2d(
        images, size(kernel, 1),
        {size(options.stride.value_or(kernel), 1), size(options.padding, 0), options.ceil_mode});
  });
}

Tensor avg_pool3d(const Tensor& x, Size3d kernel, const AvgPool3dOptions& options, Caller at) {
  const Frame frame(at);
  const Check check{"avg_pool3d", at};
  return pool_volumes(check, x, [&](const Tensor& images, const auto& size) {
    return average(check, images, size(kernel, 1),
                   {size(options.stride.value_or(kernel), 1), size(options.padding, 0),
                    options.count_include_pad, options.ceil_mode});
  });
}

Tensor adaptive_avg_pool3d(const Tensor& x, Size3d out, Caller at) {
  const Frame frame(at);
  return adapt_volumes({"adaptive_avg_pool3d", at}, tile_means, x, out);
}

Tensor adaptive_max_pool3d(const Tensor& x, Size3d out, Caller at) {
  const Frame frame(at);
  return adapt_volumes({"adaptive_max_pool3d", at}, tile_maxima, x, out);
}

Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t out, Caller at) {
  const Frame frame(at);
  const Check check{"adaptive_avg_pool1d", at};
  return squeeze(adapt(check, tile_means, as_images(check, x), {1, out}), 2);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d out, Caller at) {
  const Frame frame(at);
  return adapt({"adaptive_avg_pool2d", at}, tile_means, x, out);
}

Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t out, Caller at) {
  const Frame frame(at);
  const Check check{"adaptive_max_pool1d", at};
  return squeeze(adapt(check, tile_maxima, as_images(check, x), {1, out}), 2);
}

Tensor adaptive_max_pool2d(const Tensor& x, Size2d out, Caller at) {
  const Frame frame(at);
  return adapt({"adaptive_max_pool2d", at}, tile_maxima, x, out);
}

}  // namespace weft
