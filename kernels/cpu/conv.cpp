// Chooses a method for each convolution, from its type and shapes alone.

#include "kernels/cpu/conv.hpp"

#include "kernels/cpu/conv_direct.hpp"
#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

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

/// Whether direct convolution is possible and efficient for a result with `channels` channels per
/// image: the forward output, or the input's gradient.
bool suits_contraction(const Convolution& conv, std::int64_t channels) {
  return can_repack(conv) && conv.batch > 0 &&
         (has_many_images(conv) ||
          contraction_efficiency(conv.batch, channels / conv.groups) >= 0.7);
}

Contraction forward(const Group& group, const float* x, const float* weight, const float* bias,
                    const Planes<float>& y) {
  return {.window = group.conv.window,
          .a = {group.x(x), Position::input},
          .b = {group.weight(weight), Position::tap},
          .result = y,
          .position = Position::output,
          .bias = bias != nullptr ? bias + (group.index * group.filters) : nullptr};
}

}  // namespace

void run(const Conv2d& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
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
  if (!can_repack(conv) || conv.batch == 0) return by_im2col(kernel, host);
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
