// Depthwise convolution with the usual filters and strides, straight from the images. A vector
// holds neighbouring pixels of a row, and moves down its plane. Each row is loaded once, and serves
// all the output rows that it lies under.

#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/parallel.hpp"

namespace weft::kernels::cpu {
namespace {

/// Every second lane of two vectors, from lane `First` on.
template <int First>
Floats every_second(Floats a, Floats b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, ((2 * I) + First)...);
  }(std::make_integer_sequence<int, lanes>());
}

/// The lanes of two vectors in turn, from lane `First` on.
template <int First>
Floats in_turn(Floats a, Floats b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, (First + (I / 2) + (I % 2 * lanes))...);
  }(std::make_integer_sequence<int, lanes>());
}

/// Reads a plane's rows under a vector of windows that are `Taps` wide and `Stride` apart.
template <int Taps, int Stride>
class RowReader {
 public:
  /// The first window starts at the column `left`.
  RowReader(const float* plane, Pair size, std::int64_t left) : data_(plane + left), size_(size) {
#pragma GCC unroll 8
    for (int i = 0; i < loads; ++i) masks_[i] = lanes_inside(left + offset(i), size[1]);
  }

  /// A vector for each tap, with zeros for the padding.
  std::array<Floats, Taps> operator[](std::int64_t row) const {
    std::array<Floats, loads> loaded{};
    if (static_cast<std::uint64_t>(row) < static_cast<std::uint64_t>(size_[0])) [[likely]] {
      const float* const in = data_ + (row * size_[1]);
#pragma GCC unroll 2
      for (int i = 0; i < Stride; ++i) __builtin_prefetch(in + area(size_) + (i * lanes), 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < loads; ++i) loaded[i] = load_masked(in + offset(i), masks_[i]);
    }
    std::array<Floats, Taps> taps;
#pragma GCC unroll 8
    for (int i = 0; i < Taps; ++i) {
      if constexpr (Stride == 1) {
        taps[i] = loaded[i];
      } else {
        taps[i] = i % 2 == 0 ? every_second<0>(loaded[i], loaded[i + 1])
                             : every_second<1>(loaded[i - 1], loaded[i]);
      }
    }
    return taps;
  }

 private:
  static constexpr int loads = divide_up(Taps, Stride) * Stride;

  static constexpr std::int64_t offset(int i) {
    return (i / Stride * Stride) + (i % Stride * lanes);
  }

  const float* data_;
  Pair size_;
  std::array<LaneMask, loads> masks_;
};

template <int Side, int Stride>
struct RowKernels {
  static constexpr int taps = Side * Side;
  /// How many output rows an input row lies under.
  static constexpr int open_rows = divide_up(Side, Stride);

  template <class T>
  static void push_front(std::array<T, open_rows>& list, const T& item) {
#pragma GCC unroll 8
    for (int i = open_rows - 1; i > 0; --i) list[i] = list[i - 1];
    list[0] = item;
  }

  /// Reads the `Stride` rows from `top` on, and calls `body(tap, how many output rows back,
  /// pixels)`.
  template <class Body>
  static void for_each_tap(const RowReader<Side, Stride>& reader, std::int64_t top,
                           const Body& body) {
#pragma GCC unroll 2
    for (int j = 0; j < Stride; ++j) {
      const std::array<Floats, Side> pixels = reader[top + j];
#pragma GCC unroll 8
      for (int row = j; row < Side; row += Stride) {
#pragma GCC unroll 8
        for (int i = 0; i < Side; ++i) body((row * Side) + i, row / Stride, pixels[i]);
      }
    }
  }

  /// The taps lie `tap_step` apart from `filter` on.
  [[gnu::flatten]] static void forward(const Window& window, const float* x, const float* filter,
                                       std::int64_t tap_step, float bias, float* y) {
    const auto [in, out, padding] = std::array{window.in, window.out, window.padding};
    std::array<Floats, taps> weights;
#pragma GCC unroll 32
    for (int i = 0; i < taps; ++i) weights[i] = splat(filter[i * tap_step]);
    for (std::int64_t left = 0; left < out[1]; left += lanes) {
      const RowReader<Side, Stride> reader(x, in, (left * Stride) - padding[1]);
      const std::int64_t count = std::min(lanes, out[1] - left);
      std::array<Floats, open_rows> sums{};
      for (std::int64_t row = 1 - open_rows; row < out[0]; ++row) {
        push_front(sums, splat(bias));
        for_each_tap(reader, ((row + open_rows - 1) * Stride) - padding[0],
                     [&](int tap, int back, Floats pixels) {
                       sums[back] = multiply_add(weights[tap], pixels, sums[back]);
                     });
        if (row < 0) continue;
        __builtin_prefetch(y + area(out) + (row * out[1]) + left, 1, 2);
        store_first(y + (row * out[1]) + left, sums.back(), count);
      }
    }
  }

  static void input_grad(const Window& w, const float* y_grad, const float* filter, float* x_grad) {
    if constexpr (Stride == 1) {
      const Window reversed{
          .in = w.out, .out = w.in, .padding = {Side - 1 - w.padding[0], Side - 1 - w.padding[1]}};
      forward(reversed, y_grad, filter + taps - 1, -1, 0, x_grad);
    } else {
      strided_input_grad(w, y_grad, filter, x_grad);
    }
  }

  /// Each square of 2 x 2 inputs gets its gradient from a square of `open_rows` outputs. A tap that
  /// the filter lacks has the weight 0.
  [[gnu::flatten]] static void strided_input_grad(const Window& window, const float* y_grad,
                                                  const float* filter, float* x_grad) {
    const auto [in, out, padding] = std::array{window.in, window.out, window.padding};
    constexpr int side = 2 * open_rows;
    std::array<std::array<float, side>, side> weights{};
    for (int i = 0; i < Side; ++i)
      std::copy_n(filter + (i * Side), Side, &weights[i + (padding[0] % 2)][padding[1] % 2]);
    const Pair ahead{(padding[0] + 1) / 2, (padding[1] + 1) / 2};
    for (std::int64_t left = 0; left < in[1]; left += 2 * lanes) {
      const RowReader<open_rows, 1> reader(y_grad, out, (left / 2) + ahead[1] + 1 - open_rows);
      const std::int64_t count = in[1] - left;
      std::array<std::array<Floats, open_rows>, open_rows> grads{};
#pragma GCC unroll 4
      for (int row = 1 - open_rows; row < 0; ++row) push_front(grads, reader[row + ahead[0]]);
      for (std::int64_t top = 0; top < in[0]; top += 2) {
        push_front(grads, reader[(top / 2) + ahead[0]]);
#pragma GCC unroll 2
        for (int j = 0; j < 2; ++j) {
          if (top + j == in[0]) break;
          std::array<Floats, 2> sums{};
#pragma GCC unroll 32
          for (int i = 0; i < open_rows * side; ++i) {
            const Floats grad = grads[i / side][open_rows - 1 - (i % side / 2)];
            sums[i % 2] =
                multiply_add(splat(weights[j + (i / side * 2)][i % side]), grad, sums[i % 2]);
          }
          float* const to = x_grad + ((top + j) * in[1]) + left;
          __builtin_prefetch(to + area(in), 1, 2);
          store_first(to, in_turn<0>(sums[0], sums[1]), std::min(count, lanes));
          if (count <= lanes) continue;
          __builtin_prefetch(to + area(in) + lanes, 1, 2);
          store_first(to + lanes, in_turn<lanes / 2>(sums[0], sums[1]),
                      std::min(count - lanes, lanes));
        }
      }
    }
  }

  /// Adds one plane's share to `totals`, whose lanes are yet to be summed.
  [[gnu::flatten]] static void weight_grad(const Window& window, const float* y_grad,
                                           const float* x, std::array<Floats, taps>& totals) {
    const auto [in, out, padding] = std::array{window.in, window.out, window.padding};
    std::array<Floats, taps> sums{};
    for (std::int64_t left = 0; left < out[1]; left += lanes) {
      const RowReader<Side, Stride> reader(x, in, (left * Stride) - padding[1]);
      const RowReader<1, 1> grad_reader(y_grad, out, left);
      std::array<Floats, open_rows> grads{};
      for (std::int64_t row = 0; row < out[0] + open_rows - 1; ++row) {
        push_front(grads, grad_reader[row][0]);
        for_each_tap(reader, (row * Stride) - padding[0], [&](int tap, int back, Floats pixels) {
          sums[tap] = multiply_add(grads[back], pixels, sums[tap]);
        });
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < taps; ++i) totals[i] += sums[i];
  }
};

/// Calls `body(RowKernels)`.
template <class Body>
void with_row_kernels(const Window& w, const Body& body) {
  if (w.kernel[0] == 3)
    return w.stride[0] == 1 ? body(RowKernels<3, 1>()) : body(RowKernels<3, 2>());
  return w.stride[0] == 1 ? body(RowKernels<5, 1>()) : body(RowKernels<5, 2>());
}

std::int64_t row_cycles(const Convolution& conv) {
  return conv.batch * conv.groups * area(conv.window.in) * area(conv.window.kernel) / (2 * lanes);
}

/// Calls `body(plane, its channel)` in parallel.
template <class Body>
void for_each_plane(const Convolution& conv, Host& host, const Body& body) {
  parallel_for(host, conv.batch * conv.groups, row_cycles(conv), [&](Range planes, int) {
    std::int64_t channel = planes.begin % conv.groups;
    for (std::int64_t plane = planes.begin; plane < planes.end; ++plane) {
      body(plane, channel);
      if (++channel == conv.groups) channel = 0;
    }
  });
}

}  // namespace

bool has_row_kernel(const Window& window) {
  return (window.kernel == Pair{3, 3} || window.kernel == Pair{5, 5}) &&
         (window.stride == Pair{1, 1} || window.stride == Pair{2, 2}) &&
         window.dilation == Pair{1, 1};
}

void by_depthwise_rows(const Conv2d& kernel, Host& host) {
  const Window& w = kernel.conv.window;
  const auto* const x = static_cast<const float*>(kernel.x);
  const auto* const weight = static_cast<const float*>(kernel.weight);
  const auto* const bias = static_cast<const float*>(kernel.bias);
  with_row_kernels(w, [&]<class Rows>(Rows) {
    for_each_plane(kernel.conv, host, [&](std::int64_t plane, std::int64_t channel) {
      Rows::forward(w, x + (plane * area(w.in)), weight + (channel * Rows::taps), 1,
                    bias != nullptr ? bias[channel] : 0,
                    static_cast<float*>(kernel.y) + (plane * area(w.out)));
    });
  });
}

void by_depthwise_rows(const Conv2dInputGrad& kernel, Host& host) {
  const Window& w = kernel.conv.window;
  const auto* const y_grad = static_cast<const float*>(kernel.y_grad);
  const auto* const weight = static_cast<const float*>(kernel.weight);
  with_row_kernels(w, [&]<class Rows>(Rows) {
    for_each_plane(kernel.conv, host, [&](std::int64_t plane, std::int64_t channel) {
      Rows::input_grad(w, y_grad + (plane * area(w.out)), weight + (channel * Rows::taps),
                       static_cast<float*>(kernel.x_grad) + (plane * area(w.in)));
    });
  });
}

void by_depthwise_rows(const Conv2dWeightGrad& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  const Window& w = conv.window;
  const auto* const y_grad = static_cast<const float*>(kernel.y_grad);
  const auto* const x = static_cast<const float*>(kernel.x);
  // A few neighbouring channels at a time, since their planes follow each other in memory.
  constexpr std::int64_t together = 16;
  with_row_kernels(w, [&]<class Rows>(Rows) {
    parallel_for(host, conv.groups, row_cycles(conv), [&](Range channels, int) {
      for (std::int64_t first = channels.begin; first < channels.end; first += together) {
        const std::int64_t count = std::min(together, channels.end - first);
        std::array<std::array<Floats, Rows::taps>, together> totals{};
        for (std::int64_t image = 0; image < conv.batch; ++image) {
          for (std::int64_t c = 0; c < count; ++c) {
            const std::int64_t plane = (image * conv.groups) + first + c;
            Rows::weight_grad(w, y_grad + (plane * area(w.out)), x + (plane * area(w.in)),
                              totals[c]);
          }
        }
        float* const out = static_cast<float*>(kernel.weight_grad) + (first * Rows::taps);
        for (std::int64_t i = 0; i < count * Rows::taps; ++i) {
          out[i] = 0;
          for (int lane = 0; lane < lanes; ++lane)
            out[i] += totals[i / Rows::taps][i % Rows::taps][lane];
        }
      }
    });
  });
}

}  // namespace weft::kernels::cpu
