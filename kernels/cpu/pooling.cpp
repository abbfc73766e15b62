// Max pooling. The usual 2 x 2 window is vectorised along the rows, and so is a window of one
// column, which pools the depth of a volume. Any other is vectorised across planes.

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cpu {
namespace {

/// Calls `body(offset in y, offset of the argmax in x)`, with -1 for a window that is all padding.
template <class T, class Body>
void for_each_argmax(const Window& window, std::int64_t planes, const T* x, const Body& body) {
  std::int64_t out = 0;
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    const std::int64_t image = plane * area(window.in);
    for (std::int64_t row = 0; row < window.out[0]; ++row) {
      for (std::int64_t column = 0; column < window.out[1]; ++column) {
        const std::int64_t winner = pooling_argmax(window, x + image, row, column);
        body(out++, winner < 0 ? winner : image + winner);
      }
    }
  }
}

constexpr std::int64_t band_windows = 512;

/// Whether the windows are 2 x 2 with stride 2, and a row of them fits in a Band.
bool is_2x2(const Window& window) {
  return window.kernel == Pair{2, 2} && window.stride == Pair{2, 2} &&
         window.padding == Pair{0, 0} && window.dilation == Pair{1, 1} &&
         window.out == Pair{window.in[0] / 2, window.in[1] / 2} && window.out[1] > 0 &&
         window.out[1] <= band_windows;
}

/// Several rows of 2 x 2 windows, with their upper halves in one array and their lower halves in
/// another. One long loop then covers them, where a row alone might not fill a vector.
template <class T>
struct Band {
  std::int64_t in_width;
  std::int64_t out_width;
  std::int64_t rows = 0;
  alignas(64) std::array<T, 2 * band_windows> upper{};
  alignas(64) std::array<T, 2 * band_windows> lower{};
  alignas(64) std::array<T, band_windows> pooled{};

  explicit Band(const Window& window) : in_width(window.in[1]), out_width(window.out[1]) {}

  std::int64_t windows() const { return rows * out_width; }

  void load(const T* x) {
    const std::int64_t width = 2 * out_width;
    move_blocks<Write::assign, T>({upper.data(), width}, {x, 2 * in_width}, {rows, width});
    move_blocks<Write::assign, T>({lower.data(), width}, {x + in_width, 2 * in_width},
                                  {rows, width});
  }

  void store(T* x) const {
    const std::int64_t width = 2 * out_width;
    move_blocks<Write::assign, T>({x, 2 * in_width}, {upper.data(), width}, {rows, width});
    move_blocks<Write::assign, T>({x + in_width, 2 * in_width}, {lower.data(), width},
                                  {rows, width});
  }
};

/// Calls `body(band, offset in x, offset in y)`, with each band loaded from x.
template <class T, class Body>
void for_each_band(const Window& window, std::int64_t planes, const T* x, const Body& body) {
  // Images of even height pool as one tall image does.
  const std::int64_t stacked = window.in[0] % 2 == 0 ? planes : 1;
  const std::int64_t height = stacked * window.out[0];
  const std::int64_t band_rows = band_windows / window.out[1];
  Band<T> band(window);
  for (std::int64_t plane = 0; plane < planes; plane += stacked) {
    for (std::int64_t row = 0; row < height; row += band_rows) {
      const std::int64_t in = (plane * area(window.in)) + (2 * row * window.in[1]);
      band.rows = std::min(band_rows, height - row);
      band.load(x + in);
      body(band, in, (plane * area(window.out)) + (row * window.out[1]));
    }
  }
}

/// Pools bands of 2 x 2 windows with the compiler's vector types. Eigen's packets cannot separate
/// even elements from odd ones, and the auto-vectoriser turns the rule for NaN into branches. The
/// last vector of a band may overrun into stale values, whose results are never read.
template <class T, class = std::make_integer_sequence<int, sizeof(Floats) / sizeof(T)>>
struct Pool2x2;

template <class T, int... Lane>
struct Pool2x2<T, std::integer_sequence<int, Lane...>> {
  using Vector [[gnu::vector_size(sizeof(Floats))]] = T;
  static constexpr int lanes = sizeof...(Lane);

  static Vector load(const T* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  static void store(T* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }

  template <int... Source>
  static Vector shuffle(Vector a, Vector b) {
    return __builtin_shufflevector(a, b, Source...);
  }

  /// The negation of kernels::beats, for vectors: whether `best` remains the maximum.
  static auto stays_best(Vector best, Vector candidate) {
    return (candidate <= best) | (best != best);  // NOLINT(misc-redundant-expression)
  }

  /// The upper or the lower halves of `lanes` windows.
  struct Half {
    Vector left;
    Vector right;

    explicit Half(const T* in)
        : left(shuffle<(2 * Lane)...>(load(in), load(in + lanes))),
          right(shuffle<((2 * Lane) + 1)...>(load(in), load(in + lanes))) {}

    Vector best() const { return stays_best(left, right) ? left : right; }

    /// Writes `grad` where the best values were, and zeros beside them.
    void route(Vector grad, T* out) const {
      const Vector even = stays_best(left, right) ? grad : Vector{};
      const Vector odd = stays_best(left, right) ? Vector{} : grad;
      store(out, shuffle<((Lane / 2) + (Lane % 2 * lanes))...>(even, odd));
      store(out + lanes, shuffle<(((Lane + lanes) / 2) + (Lane % 2 * lanes))...>(even, odd));
    }
  };

  static void pool(Band<T>& band, T* y) {
    const std::int64_t windows = band.windows();
    for (std::int64_t i = 0; i < windows; i += lanes) {
      const Vector upper = Half(&band.upper[2 * i]).best();
      const Vector lower = Half(&band.lower[2 * i]).best();
      store(&band.pooled[i], stays_best(upper, lower) ? upper : lower);
    }
    std::copy_n(band.pooled.data(), windows, y);
  }

  /// Replaces the band's values with their gradients.
  static void unpool(Band<T>& band, const T* y_grad) {
    const std::int64_t windows = band.windows();
    std::copy_n(y_grad, windows, band.pooled.data());
    for (std::int64_t i = 0; i < windows; i += lanes) {
      const Half upper(&band.upper[2 * i]);
      const Half lower(&band.lower[2 * i]);
      const Vector grad = load(&band.pooled[i]);
      const auto upper_wins = stays_best(upper.best(), lower.best());
      upper.route(upper_wins ? grad : Vector{}, &band.upper[2 * i]);
      lower.route(upper_wins ? Vector{} : grad, &band.lower[2 * i]);
    }
  }
};

/// Whether each window lies in its own column of the image, and the rows are about a vector long.
bool pools_columns(const Window& window) {
  return window.kernel[1] == 1 && window.stride[1] == 1 && window.padding[1] == 0 &&
         2 * window.in[1] >= lanes && window.in[0] <= std::numeric_limits<std::int32_t>::max();
}

/// For windows of one column, calls `body(offset in y, count, rows of x, greatest values, their
/// rows)` for each vector of windows. `rows(visit)` calls `visit(row, offset in x)`.
template <class Body>
void for_each_column_vector(const Window& window, std::int64_t planes, const float* x,
                            const Body& body) {
  const std::int64_t width = window.in[1];
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    for (std::int64_t row = 0; row < window.out[0]; ++row) {
      const Range taps = taps_inside(window, 0, row);
      const std::int64_t top = taps.size() > 0 ? input_position(window, 0, row, taps.begin) : 0;
      for (std::int64_t left = 0; left < width; left += lanes) {
        const std::int64_t count = std::min(lanes, width - left);
        const auto rows = [&](const auto& visit) {
          for (std::int64_t tap = 0; tap < taps.size(); ++tap) {
            const std::int64_t y = top + (tap * window.dilation[0]);
            visit(Ints{} + static_cast<std::int32_t>(y),
                  (plane * area(window.in)) + (y * width) + left);
          }
        };
        Floats best = splat(-std::numeric_limits<float>::infinity());
        Ints winner = Ints{} + static_cast<std::int32_t>(top);
        rows([&](Ints y, std::int64_t at) {
          update_argmax(best, winner, load_first(x + at, count), y);
        });
        body((plane * area(window.out)) + (row * width) + left, count, rows, best, winner);
      }
    }
  }
}

template <class T>
void pool(const Window& window, std::int64_t planes, const T* x, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    const auto body = [&](std::int64_t out, std::int64_t count, const auto&, Floats best, Ints) {
      store_first(y + out, best, count);
    };
    if (pools_columns(window)) return for_each_column_vector(window, planes, x, body);
  }
  if (is_2x2(window)) {
    for_each_band(window, planes, x, [&](Band<T>& band, std::int64_t, std::int64_t out) {
      Pool2x2<T>::pool(band, y + out);
    });
  } else {
    for_each_argmax(window, planes, x, [&](std::int64_t out, std::int64_t winner) {
      y[out] = winner < 0 ? -std::numeric_limits<T>::infinity() : x[winner];
    });
  }
}

template <class T>
void unpool(const Window& window, std::int64_t planes, const T* y_grad, const T* x, T* x_grad) {
  const bool all_in_bands = is_2x2(window) && area(window.in) == 4 * area(window.out);
  if (!all_in_bands) std::fill_n(x_grad, planes * area(window.in), T{0});
  if constexpr (std::is_same_v<T, float>) {
    const auto body = [&](std::int64_t out, std::int64_t count, const auto& rows, Floats,
                          Ints winner) {
      const Floats grad = load_first(y_grad + out, count);
      rows([&](Ints y, std::int64_t at) {
        store_first(x_grad + at, load_first(x_grad + at, count) + (winner == y ? grad : Floats{}),
                    count);
      });
    };
    if (pools_columns(window)) return for_each_column_vector(window, planes, x, body);
  }
  if (is_2x2(window)) {
    for_each_band(window, planes, x, [&](Band<T>& band, std::int64_t in, std::int64_t out) {
      Pool2x2<T>::unpool(band, y_grad + out);
      band.store(x_grad + in);
    });
  } else {
    for_each_argmax(window, planes, x, [&](std::int64_t out, std::int64_t winner) {
      if (winner >= 0) x_grad[winner] += y_grad[out];
    });
  }
}

/// Pools `lanes` planes at a time, with one plane in each SIMD lane.
class AcrossPlanes {
 public:
  static bool suits(DType dtype, std::int64_t planes, const Window& window) {
    constexpr std::int64_t most = std::int64_t{1} << 18;
    return dtype == DType::float32 && 2 * planes >= lanes && !is_2x2(window) &&
           !pools_columns(window) && area(window.in) > 0 && area(window.in) <= most &&
           area(window.out) <= most;
  }

  AcrossPlanes(const Window& window, std::int64_t planes) : window_(window), planes_(planes) {}

  void pool(const float* x, float* y, Host& host) const {
    for_each_vector(x, host, [&](std::int64_t first, const Buffers& buffers) {
      for_each_window(buffers.x, [&](std::int64_t out, Range, Range, Floats best, Ints) {
        store(buffers.y + out, best);
      });
      from_lanes(lanes_at(buffers.y, window_.out), planes_at(y, first, window_.out));
    });
  }

  void unpool(const float* y_grad, const float* x, float* x_grad, Host& host) const {
    for_each_vector(x, host, [&](std::int64_t first, const Buffers& buffers) {
      to_lanes(planes_at(y_grad, first, window_.out), lanes_at(buffers.y, window_.out));
      std::fill_n(buffers.x_grad, area(window_.in) * lanes, 0.0F);
      for_each_window(buffers.x, [&](std::int64_t out, Range ys, Range xs, Floats, Ints winner) {
        const Floats grad = load(buffers.y + out);
        for_each_pixel(ys, xs, [&](std::int32_t at) {
          store(buffers.x_grad + at, load(buffers.x_grad + at) + (winner == at ? grad : Floats{}));
        });
      });
      from_lanes(lanes_at(buffers.x_grad, window_.in), planes_at(x_grad, first, window_.in));
    });
  }

 private:
  struct Buffers {
    float* x;
    float* x_grad;
    float* y;
  };

  static Lanes lanes_at(float* data, Pair size) { return {data, 0, size[1] * lanes, lanes}; }

  template <class T>
  Planes<T> planes_at(T* data, std::int64_t first, Pair size) const {
    return Planes<T>{data, planes_, 1, size}.some_items(first, lanes);
  }

  /// Calls `body(first plane, Buffers)`, with those planes of x in their buffer.
  template <class Body>
  void for_each_vector(const float* x, Host& host, const Body& body) const {
    const std::int64_t in = area(window_.in) * lanes;
    const std::int64_t each = whole_lines((2 * in) + (area(window_.out) * lanes));
    float* const scratch = scratch_floats(host, host.threads() * each)[0];
    parallel_for(host, divide_up(planes_, lanes), planes_ * area(window_.in),
                 [&](Range tasks, int thread) {
                   float* const own = scratch + (thread * each);
                   for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
                     to_lanes(planes_at(x, task * lanes, window_.in), lanes_at(own, window_.in));
                     body(task * lanes, Buffers{own, own + in, own + (2 * in)});
                   }
                 });
  }

  /// Along one axis, from a window's first pixel in the image to just after its last.
  Range pixels_of(std::size_t d, std::int64_t out) const {
    const Range taps = taps_inside(window_, d, out);
    if (taps.size() == 0) return {};
    return {input_position(window_, d, out, taps.begin),
            input_position(window_, d, out, taps.end - 1) + 1};
  }

  template <class Body>
  void for_each_pixel(Range ys, Range xs, const Body& body) const {
    for (std::int64_t y = ys.begin; y < ys.end; y += window_.dilation[0]) {
      for (std::int64_t x = xs.begin; x < xs.end; x += window_.dilation[1]) {
        body(static_cast<std::int32_t>(((y * window_.in[1]) + x) * lanes));
      }
    }
  }

  /// Calls `body(offset in y, rows, columns, greatest values, their offsets in x)`.
  template <class Body>
  void for_each_window(const float* x, const Body& body) const {
    for (std::int64_t row = 0, out = 0; row < window_.out[0]; ++row) {
      const Range ys = pixels_of(0, row);
      for (std::int64_t column = 0; column < window_.out[1]; ++column, out += lanes) {
        const Range xs = pixels_of(1, column);
        const auto corner = ((ys.begin * window_.in[1]) + xs.begin) * lanes;
        Floats best = splat(-std::numeric_limits<float>::infinity());
        Ints winner = Ints{} + static_cast<std::int32_t>(corner);
        for_each_pixel(ys, xs, [&](std::int32_t at) {
          update_argmax(best, winner, load(x + at), Ints{} + at);
        });
        body(out, ys, xs, best, winner);
      }
    }
  }

  Window window_;
  std::int64_t planes_;
};

/// Calls `body(number of planes, offset in x, offset in y)` in parallel, for pieces that fit in the
/// cache.
template <class Body>
void for_some_planes(const Window& window, std::int64_t planes, Host& host, const Body& body) {
  const std::int64_t together = divide_up(1 << 15, std::max<std::int64_t>(area(window.in), 1));
  parallel_for_each(
      host, divide_up(planes, together), planes * area(window.in) / 2, [&](std::int64_t task) {
        const std::int64_t first = task * together;
        body(std::min(together, planes - first), first * area(window.in), first * area(window.out));
      });
}

}  // namespace

void run(const MaxPool2d& kernel, Host& host) {
  if (AcrossPlanes::suits(kernel.dtype, kernel.planes, kernel.window)) {
    return AcrossPlanes(kernel.window, kernel.planes)
        .pool(static_cast<const float*>(kernel.x), static_cast<float*>(kernel.y), host);
  }
  with_floating(kernel.dtype, [&]<class T>() {
    for_some_planes(kernel.window, kernel.planes, host,
                    [&](std::int64_t planes, std::int64_t in, std::int64_t out) {
                      pool(kernel.window, planes, static_cast<const T*>(kernel.x) + in,
                           static_cast<T*>(kernel.y) + out);
                    });
  });
}

void run(const MaxPool2dGrad& kernel, Host& host) {
  if (AcrossPlanes::suits(kernel.dtype, kernel.planes, kernel.window)) {
    return AcrossPlanes(kernel.window, kernel.planes)
        .unpool(static_cast<const float*>(kernel.y_grad), static_cast<const float*>(kernel.x),
                static_cast<float*>(kernel.x_grad), host);
  }
  with_floating(kernel.dtype, [&]<class T>() {
    for_some_planes(kernel.window, kernel.planes, host,
                    [&](std::int64_t planes, std::int64_t in, std::int64_t out) {
                      unpool(kernel.window, planes, static_cast<const T*>(kernel.y_grad) + out,
                             static_cast<const T*>(kernel.x) + in,
                             static_cast<T*>(kernel.x_grad) + in);
                    });
  });
}

}  // namespace weft::kernels::cpu
