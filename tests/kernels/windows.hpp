#pragma once

// Naive versions of sliding windows and of convolution.

#include "kernels/geometry.hpp"
#include "tests/kernels/support.hpp"

namespace weft::kernels::test {

inline Window window(Pair in, Pair kernel, Pair stride = {1, 1}, Pair padding = {0, 0},
                     Pair dilation = {1, 1}) {
  Pair out{};
  for (const int d : {0, 1}) {
    const Index spare = in[d] + (2 * padding[d]) - (dilation[d] * (kernel[d] - 1)) - 1;
    out[d] = spare < 0 ? 0 : (spare / stride[d]) + 1;
  }
  return {in, out, kernel, stride, padding, dilation};
}

/// The pixel of the input under one tap of one output's window, or -1 for padding.
inline Index pixel_under(const Window& w, Index out, Index tap) {
  const Index row =
      (out / w.out[1] * w.stride[0]) - w.padding[0] + (tap / w.kernel[1] * w.dilation[0]);
  const Index column =
      (out % w.out[1] * w.stride[1]) - w.padding[1] + (tap % w.kernel[1] * w.dilation[1]);
  return row >= 0 && row < w.in[0] && column >= 0 && column < w.in[1] ? (row * w.in[1]) + column
                                                                      : -1;
}

/// Calls `body(offset in x, in the weight, in y)` for every multiplication of a convolution.
void for_each_product(const Convolution& c, const auto& body) {
  const Index channels = c.in_channels / c.groups;
  const Index taps = area(c.window.kernel);
  const Index pixels = area(c.window.out);
  const Index plane = area(c.window.in);
  for (Index y = 0; y < c.batch * c.out_channels * pixels; ++y) {
    const Index filter = y / pixels % c.out_channels;
    const Index first = (y / pixels / c.out_channels * c.in_channels) +
                        (filter / (c.out_channels / c.groups) * channels);
    for (Index tap = 0; tap < taps; ++tap) {
      const Index pixel = pixel_under(c.window, y % pixels, tap);
      for (Index channel = 0; channel < channels && pixel >= 0; ++channel) {
        body(((first + channel) * plane) + pixel, (((filter * channels) + channel) * taps) + tap,
             y);
      }
    }
  }
}

}  // namespace weft::kernels::test
