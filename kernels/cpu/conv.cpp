// Chooses a method for each convolution, from its type and shapes alone.

#include "kernels/cpu/conv.hpp"

#include <cmath>

#include "kernels/cpu/conv_direct.hpp"
#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

std::int64_t group_channels(const Convolution& conv) {
  return conv.in_channels / conv.groups;
}

std::int64_t group_filters(const Convolution& conv) {
  return conv.out_channels / conv.groups;
}

/// The three tensors of a convolution, as one of its groups sees them.
struct Group {
  const Convolution& conv;
  std::int64_t index;
  std::int64_t channels = group_channels(conv);
  std::int64_t filters = group_filters(conv);

  template <class T>
  Planes<T> x(T* data) const {
    return Planes<T>{data, conv.batch, conv.in_channels, conv.window.in}.some_channels(
        index * channels, channels);
  }

  template <class T>
  Planes<T> y(T* data) const {
    return Planes<T>{data, conv.batch, conv.out_channels, conv.window.out}.some_channels(
        index * filters, filters);
  }

  template <class T>
  Planes<T> weight(T* data) const {
    return Planes<T>{data, conv.out_channels, channels, conv.window.kernel}.some_items(
        index * filters, filters);
  }

  const float* bias(const float* data) const {
    return data != nullptr ? data + (index * filters) : nullptr;
  }
};

const float* floats(const void* data) {
  return static_cast<const float*>(data);
}

float* floats(void* data) {
  return static_cast<float*>(data);
}

/// Whether im2col copies long rows, and enough filters read each copy.
bool unfolds_cheaply(const Convolution& conv) {
  const Window& w = conv.window;
  return w.out[1] >= (w.stride[1] == 1 ? 2 * lanes : lanes) && group_filters(conv) >= 8;
}

/// Whether the batch fills enough of a SIMD vector. Half is enough where im2col is slow.
bool has_many_images(const Convolution& conv) {
  return conv.batch >= (unfolds_cheaply(conv) ? lanes : lanes / 2);
}

/// Whether the convolution is little more than a matrix product, since no pixel lies in two
/// windows.
bool is_product(const Convolution& conv) {
  const Window& w = conv.window;
  const bool overlaps =
      w.dilation != Pair{1, 1} || w.kernel[0] > w.stride[0] || w.kernel[1] > w.stride[1];
  return !overlaps && (area(w.kernel) == 1 || unfolds_cheaply(conv)) &&
         std::min(group_channels(conv) * area(w.kernel), group_filters(conv)) >= 8;
}

/// Whether direct convolution is possible and efficient for a result with `channels` channels per
/// image: the forward output, or the input's gradient.
bool suits_contraction(const Convolution& conv, std::int64_t channels) {
  if (!can_repack(conv) || conv.batch == 0 || is_product(conv)) return false;
  const double efficiency = contraction_efficiency(conv.batch, channels / conv.groups);
  if (!unfolds_cheaply(conv)) return has_many_images(conv) || efficiency >= 0.7;
  return 2 * conv.batch >= lanes && efficiency >= (has_many_images(conv) ? 0.3 : 0.7);
}

bool has_float_images(const Convolution& conv) {
  return conv.dtype == DType::float32 && conv.batch > 0 && area(conv.window.in) > 0 &&
         area(conv.window.out) > 0;
}

/// In smaller planes, the work for each plane would cost more than its rows.
bool suits_depthwise_rows(const Convolution& conv) {
  const Window& w = conv.window;
  return has_float_images(conv) && is_depthwise(conv) && has_row_kernel(w) && w.out[0] >= 4 &&
         w.out[1] >= 10;
}

/// With very few channels, images fill the vectors better.
bool suits_depthwise(const Convolution& conv) {
  return has_float_images(conv) && is_depthwise(conv) && conv.groups > 2 &&
         5 * conv.groups >= 3 * std::min(conv.batch, lanes);
}

/// Whether Winograd's method is possible, and faster by a rough count of cycles. It rounds more
/// than the other methods, so small layers, which take little time, do not use it.
bool suits_winograd(const Convolution& conv) {
  constexpr double least_products = 1 << 24;
  const Window& w = conv.window;
  if (!has_float_images(conv) || w.kernel != Pair{3, 3} || w.stride != Pair{1, 1} ||
      w.dilation != Pair{1, 1} || std::min(group_channels(conv), group_filters(conv)) < 4) {
    return false;
  }
  const auto real = [](std::int64_t n) { return static_cast<double>(n); };
  const double channels = real(group_channels(conv));
  const double filters = real(group_filters(conv));
  const double pixels = real(conv.batch * area(w.out));
  if (9 * pixels * channels * filters < least_products) return false;

  const double tiles = real(conv.batch * divide_up(w.out[0], 4) * divide_up(w.out[1], 4));
  const double in_vectors = std::ceil(channels / lanes);
  const double out_vectors = std::ceil(filters / lanes);
  // The products at 36 points, the weight's transform, and the tiles' transforms.
  const double winograd =
      (((18 * tiles) + 100) * channels * out_vectors) + (170 * tiles * (in_vectors + out_vectors));
  // Direct convolution skips the padding, and repacks each pixel.
  const auto taps = [&](std::size_t d) {
    return real((3 * w.out[d]) - (w.padding[d] > 0 ? 2 : 0));
  };
  const double products = real(conv.batch) * channels * filters * taps(0) * taps(1);
  const double direct = ((0.55 * products) + (6 * pixels * (channels + filters))) / lanes;
  return winograd < (has_many_images(conv) ? direct : 1.5 * direct);
}

Contraction forward(const Group& group, const float* x, const float* weight, const float* bias,
                    const Planes<float>& y) {
  return {.window = group.conv.window,
          .a = {group.x(x), Position::input},
          .b = {group.weight(weight), Position::tap},
          .result = y,
          .position = Position::output,
          .bias = group.bias(bias)};
}

}  // namespace

void run(const Conv2d& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  if (suits_depthwise_rows(conv)) return by_depthwise_rows(kernel, host);
  if (suits_depthwise(conv)) return by_depthwise(kernel, host);
  if (suits_winograd(conv)) {
    for (Group group{conv, 0}; group.index < conv.groups; ++group.index) {
      winograd::convolve(group.x(floats(kernel.x)), group.weight(floats(kernel.weight)), false,
                         conv.window.padding, group.bias(floats(kernel.bias)),
                         group.y(floats(kernel.y)), host);
    }
    return;
  }
  if (!suits_contraction(conv, conv.out_channels)) return by_im2col(kernel, host);
  for (Group group{conv, 0}; group.index < conv.groups; ++group.index) {
    contract_in_slabs(forward(group, floats(kernel.x), floats(kernel.weight), floats(kernel.bias),
                              group.y(floats(kernel.y))),
                      host);
  }
}

void run(const PooledConv2d& kernel, Host& host) {
  const Convolution& conv = kernel.layer.conv;
  Contraction work = forward({conv, 0}, kernel.x, kernel.weight, kernel.bias,
                             {kernel.y, conv.batch, conv.out_channels, kernel.layer.pooled()});
  work.pool = kernel.layer.pool;
  work.argmax = kernel.argmax;
  contract_in_slabs(work, host);
}

void run(const Conv2dInputGrad& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  if (suits_depthwise_rows(conv)) return by_depthwise_rows(kernel, host);
  if (suits_depthwise(conv)) return by_depthwise(kernel, host);
  if (suits_winograd(conv)) {
    const Pair padding{2 - conv.window.padding[0], 2 - conv.window.padding[1]};
    for (Group group{conv, 0}; group.index < conv.groups; ++group.index) {
      winograd::convolve(group.y(floats(kernel.y_grad)),
                         group.weight(floats(kernel.weight)).transposed(), true, padding, nullptr,
                         group.x(floats(kernel.x_grad)), host);
    }
    return;
  }
  if (!suits_contraction(conv, conv.in_channels)) return by_im2col(kernel, host);
  for (Group group{conv, 0}; group.index < conv.groups; ++group.index) {
    contract_in_slabs({.window = conv.window,
                       .a = {group.y(floats(kernel.y_grad)), Position::output},
                       .b = {group.weight(floats(kernel.weight)).transposed(), Position::tap},
                       .result = group.x(floats(kernel.x_grad)),
                       .position = Position::input},
                      host);
  }
}

void run(const Conv2dWeightGrad& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  if (suits_depthwise_rows(conv)) return by_depthwise_rows(kernel, host);
  if (suits_depthwise(conv)) return by_depthwise(kernel, host);
  if (suits_winograd(conv)) {
    for (Group group{conv, 0}; group.index < conv.groups; ++group.index) {
      winograd::weight_grad(group.y(floats(kernel.y_grad)), group.x(floats(kernel.x)),
                            conv.window.padding, group.weight(floats(kernel.weight_grad)).data,
                            host);
    }
    return;
  }
  if (!can_repack(conv) || conv.batch == 0 || is_product(conv)) return by_im2col(kernel, host);
  Group group{conv, 0};
  const bool wide = contraction_efficiency(group.filters, group.channels) >= 0.75 &&
                    std::min(group.filters, group.channels) >= 8;
  if (!wide && !has_many_images(conv)) return by_im2col(kernel, host);
  for (; group.index < conv.groups; ++group.index) {
    const Planes<const float> y_grad = group.y(floats(kernel.y_grad));
    const Planes<const float> x = group.x(floats(kernel.x));
    const Planes<float> result = group.weight(floats(kernel.weight_grad));
    if (!wide) {
      small_conv_weight_grad(conv.window, y_grad, x, result.data, host);
      continue;
    }
    contract({.window = conv.window,
              .a = {y_grad.transposed(), Position::output},
              .b = {x.transposed(), Position::input},
              .result = result,
              .position = Position::tap},
             host);
  }
}

}  // namespace weft::kernels::cpu
