// Chooses a method for each convolution, from its type and shapes alone.

#include "kernels/cpu/conv.hpp"

#include <cmath>

#include "kernels/cpu/conv_direct.hpp"
#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

/// Winograd's method rounds more than the others, so it is kept for layers where it saves time that
/// matters.
bool allows_winograd(const Convolution& conv) {
  constexpr std::int64_t least_products = std::int64_t{1} << 22;
  const Window& w = conv.window;
  const std::int64_t channels = conv.in_channels / conv.groups;
  const std::int64_t filters = conv.out_channels / conv.groups;
  return w.kernel == Pair{3, 3} && w.stride == Pair{1, 1} && w.dilation == Pair{1, 1} &&
         std::min(channels, filters) >= 4 &&
         conv.batch * area(w.out) >= least_products / (9 * channels * filters);
}

/// The three tensors of a convolution, as one of its groups sees them.
struct Group {
  const Convolution& conv;
  std::int64_t index;
  std::int64_t channels = conv.in_channels / conv.groups;
  std::int64_t filters = conv.out_channels / conv.groups;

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

/// Whether the batch has enough images to fill half of a SIMD vector.
bool has_many_images(const Convolution& conv) {
  return 2 * conv.batch >= lanes;
}

/// Whether a pixel lies in at most one window, so that im2col repeats none.
bool has_separate_windows(const Window& w) {
  return w.dilation == Pair{1, 1} && w.kernel[0] <= w.stride[0] && w.kernel[1] <= w.stride[1];
}

/// Whether the rows of the output are long enough for im2col to copy them quickly.
bool has_long_rows(const Window& w) {
  return w.out[1] >= (w.stride[1] == 1 ? 2 * lanes : lanes);
}

/// Whether the convolution is little more than a matrix product, which needs no repacking.
bool is_product(const Convolution& conv) {
  const Window& w = conv.window;
  return has_separate_windows(w) && (area(w.kernel) == 1 || has_long_rows(w)) &&
         conv.in_channels / conv.groups * area(w.kernel) >= 8 &&
         conv.out_channels / conv.groups >= 8;
}

/// Whether direct convolution is possible and efficient for a result with `channels` channels per
/// image: the forward output, or the input's gradient.
bool suits_contraction(const Convolution& conv, std::int64_t channels) {
  if (!can_repack(conv) || conv.batch == 0 || is_product(conv)) return false;
  const double efficiency = contraction_efficiency(conv.batch, channels / conv.groups);
  if (has_many_images(conv)) return efficiency >= 0.3 || !has_long_rows(conv.window);
  return efficiency >= 0.7 && !has_long_rows(conv.window);
}

bool has_float_products(const Convolution& conv) {
  return conv.dtype == DType::float32 && conv.batch > 0 && area(conv.window.in) > 0 &&
         area(conv.window.out) > 0;
}

/// With very few channels, images fill the vectors better.
bool suits_depthwise(const Convolution& conv) {
  return has_float_products(conv) && is_depthwise(conv) &&
         2 * conv.groups >= std::min(conv.batch, lanes) && conv.groups > 2;
}

/// Whether Winograd's method is possible, and faster by a rough count of cycles.
bool suits_winograd(const Convolution& conv) {
  if (!has_float_products(conv) || !allows_winograd(conv)) return false;
  const Window& w = conv.window;
  const auto channels = static_cast<double>(conv.in_channels / conv.groups);
  const auto filters = static_cast<double>(conv.out_channels / conv.groups);
  const auto vectors = [](double count) { return std::ceil(count / lanes); };
  const auto images = static_cast<double>(conv.batch);
  const double tiles =
      images * static_cast<double>(divide_up(w.out[0], 4) * divide_up(w.out[1], 4));
  const double transformed = (((18 * tiles) + 100) * channels * vectors(filters)) +
                             (170 * tiles * (vectors(channels) + vectors(filters)));
  double products = images * channels * filters;
  for (const std::size_t d : {0, 1}) {
    const std::int64_t skipped = std::min<std::int64_t>(2 * w.padding[d], 2);
    products *= static_cast<double>((3 * w.out[d]) - skipped);
  }
  const double repacked = images * static_cast<double>(area(w.out)) * (channels + filters);
  const double direct = ((0.55 * products) + (6 * repacked)) / lanes;
  return transformed < (has_many_images(conv) ? direct : 1.5 * direct);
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
