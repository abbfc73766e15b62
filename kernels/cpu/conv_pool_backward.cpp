// The gradients of a convolution that is followed by a max pool. In each pooling window only the
// argmax has a gradient, and a ReLU turns many of those gradients into 0, so most products can be
// skipped.
//
// Images and filters are laid out with their channels last. Each row of a convolution window is
// then contiguous, and the whole window, called a "patch", is a few SIMD vectors. A "strip" is the
// part of a patch that fits in registers.

#include "kernels/cpu/batch_layout.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr int strip_vectors = 12;  ///< The most vectors in a strip.
constexpr std::int64_t few_lanes = sizeof(FewFloats) / sizeof(float);
constexpr std::int64_t list_length = 1024;
constexpr std::int64_t slab_floats = 64 * 1024;  ///< How much image data is kept in cache at once.

/// The nonzero gradients, each with the offset of the window or filter that it multiplies.
struct List {
  const float* values;
  const std::int32_t* offsets;
  std::int64_t count;
};

/// The offset in an image of each vector of a strip, relative to the window's top left corner.
using VectorOffsets = std::array<std::int64_t, strip_vectors>;

/// strip += the sum of each value times the strip of its window in `images`.
template <class Vector, int Count>
void gather_strip(const List& list, const float* images, const VectorOffsets& vector_offsets,
                  float* strip) {
  constexpr std::int64_t width = sizeof(Vector) / sizeof(float);
  std::array<Vector, Count> sums;
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = Vector{};
  for (std::int64_t i = 0; i < list.count; ++i) {
    const auto value = splat<Vector>(list.values[i]);
    const float* window = images + list.offsets[i];
#pragma GCC unroll 16
    for (int j = 0; j < Count; ++j) {
      sums[j] = multiply_add(value, load<Vector>(window + vector_offsets[j]), sums[j]);
    }
  }
#pragma GCC unroll 16
  for (int j = 0; j < Count; ++j) {
    store(strip + (j * width), load<Vector>(strip + (j * width)) + sums[j]);
  }
}

/// The strip of a window += the sum of each value times the strip of its filter.
template <class Vector, int Count>
void scatter_strip(const List& list, const float* filters, const VectorOffsets& vector_offsets,
                   float* window) {
  constexpr std::int64_t width = sizeof(Vector) / sizeof(float);
  std::array<Vector, Count> sums;
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = Vector{};
  for (std::int64_t i = 0; i < list.count; ++i) {
    const auto value = splat<Vector>(list.values[i]);
    const float* filter = filters + list.offsets[i];
#pragma GCC unroll 16
    for (int j = 0; j < Count; ++j) {
      sums[j] = multiply_add(value, load<Vector>(filter + (j * width)), sums[j]);
    }
  }
#pragma GCC unroll 16
  for (int j = 0; j < Count; ++j) {
    store(window + vector_offsets[j], load<Vector>(window + vector_offsets[j]) + sums[j]);
  }
}

/// One strip, which is the same for every patch, and the functions that fit its length.
struct Strip {
  using Function = void (*)(const List&, const float*, const VectorOffsets&, float*);

  std::int64_t offset;  ///< From the start of a patch.
  VectorOffsets vector_offsets;
  Function gather;
  Function scatter;
};

template <class Vector>
void choose_functions(Strip& strip, std::int64_t vectors) {
  static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{std::pair{&gather_strip<Vector, I + 1>, &scatter_strip<Vector, I + 1>}...};
  }(std::make_integer_sequence<int, strip_vectors>());
  strip.gather = table[vectors - 1].first;
  strip.scatter = table[vectors - 1].second;
}

/// The sizes of a layer with its channels last, in floats.
struct Geometry {
  explicit Geometry(const PooledConvolution& layer)
      : window(layer.conv.window),
        channels(layer.conv.in_channels),
        filters(layer.conv.out_channels),
        pooled_pixels(area(layer.pooled())),
        image_row(padded_size(window)[1] * channels),
        image(whole_lines((padded_size(window)[0] * image_row) + lanes)),
        width(std::min(lanes, divide_up(window.kernel[1] * channels, few_lanes) * few_lanes)),
        row_vectors(divide_up(window.kernel[1] * channels, width)),
        patch(window.kernel[0] * row_vectors * width),
        strips(divide_up(patch / width, strip_vectors)) {}

  Strip strip(std::int64_t index) const {
    const Range vectors = part_of(patch / width, strips, index);
    Strip strip{.offset = vectors.begin * width};
    std::int64_t row = vectors.begin / row_vectors;
    std::int64_t column = vectors.begin % row_vectors;
    for (std::int64_t j = 0; j < vectors.size(); ++j) {
      strip.vector_offsets[j] = (row * image_row) + (column * width);
      if (++column == row_vectors) {
        column = 0;
        ++row;
      }
    }
    // NOLINTNEXTLINE(misc-redundant-expression): the two types are one only in the baseline build.
    (width == lanes ? choose_functions<Floats> : choose_functions<FewFloats>)(strip,
                                                                              vectors.size());
    return strip;
  }

  /// Calls `body(offset in a filter of the weight, offset in its patch)` for each element.
  template <class Body>
  void for_each_term(const Body& body) const {
    std::int64_t term = 0;
    for (std::int64_t c = 0; c < channels; ++c) {
      for (std::int64_t y = 0; y < window.kernel[0]; ++y) {
        for (std::int64_t x = 0; x < window.kernel[1]; ++x) {
          body(term++, (y * row_vectors * width) + (x * channels) + c);
        }
      }
    }
  }

  /// The pixels of an image that are not padding, from one channel on.
  Lanes inside(float* data, std::int64_t channel) const {
    return {data + (window.padding[0] * image_row) + (window.padding[1] * channels) + channel, 0,
            image_row, channels};
  }

  std::int64_t terms() const { return channels * area(window.kernel); }
  std::int64_t cycles_per_image() const { return filters * pooled_pixels * patch / width; }

  const Window& window;
  std::int64_t channels;
  std::int64_t filters;
  std::int64_t pooled_pixels;  ///< The pooling windows of one image and filter.
  std::int64_t image_row;
  std::int64_t image;  ///< With room for a vector that runs over the end.
  std::int64_t width;  ///< The floats in a vector.
  std::int64_t row_vectors;
  std::int64_t patch;  ///< Each row of a patch is padded to whole vectors.
  std::int64_t strips;
};

void put_channels_last(const Geometry& g, const float* x, float* image) {
  const auto [height, width] = g.window.in;
  if (g.window.padding == Pair{0, 0}) {
    std::fill(image + (height * g.image_row), image + g.image, 0.0F);
  } else {
    std::fill_n(image, g.image, 0.0F);
  }
  if (g.channels == 1 && g.image_row == width) {
    std::copy_n(x, height * width, g.inside(image, 0).data);
    return;
  }
  // A pixel's last vector overruns into the next pixel, so the last channels are written first.
  const Planes<const float> planes{x, g.channels, 1, g.window.in};
  for (std::int64_t c = (g.channels - 1) / lanes * lanes; c >= 0; c -= lanes) {
    to_lanes(planes.some_items(c, lanes), g.inside(image, c));
  }
}

/// Adds one filter's weight gradient over `count` images to `patch`.
void gather_filter(const Geometry& g, const float* y_grad, const std::int32_t* argmax,
                   const float* images, std::int64_t count, float* patch) {
  std::array<float, list_length + lanes> values;
  std::array<std::int32_t, list_length + lanes> offsets;
  std::int64_t length = 0;
  const auto drain = [&] {
    for (std::int64_t s = 0; s < g.strips; ++s) {
      const Strip strip = g.strip(s);
      strip.gather({values.data(), offsets.data(), length}, images, strip.vector_offsets,
                   patch + strip.offset);
    }
    length = 0;
  };
  const auto channels = static_cast<std::int32_t>(g.channels);
  const std::int64_t each = g.pooled_pixels;
  for (std::int64_t n = 0; n < count; ++n) {
    const std::int64_t plane = n * g.filters * each;
    const auto image = static_cast<std::int32_t>(n * g.image);
    for (std::int64_t i = 0; i < each; i += lanes) {
      const std::int64_t some = std::min(lanes, each - i);
      const auto pixels = reinterpret_cast<Ints>(load_first(argmax + plane + i, some));
      length += append_nonzero(load_first(y_grad + plane + i, some), (pixels * channels) + image,
                               &values[length], &offsets[length]);
      if (length >= list_length) drain();
    }
  }
  drain();
}

/// Computes the input gradient of one image at a time, in one thread's scratch buffer.
class Scatterer {
 public:
  /// `buffer` must hold floats_needed() floats.
  Scatterer(const PooledConvolution& layer, const Geometry& g, const float* patches, float* buffer)
      : layer_(layer), g_(g), patches_(patches) {
    const auto take = [&](std::int64_t count) { return std::exchange(buffer, buffer + count); };
    image_ = take(g.image);
    transposed_grads_ = take(list_floats(g));
    transposed_argmax_ = take(list_floats(g));
    values_ = take(list_floats(g));
    offsets_ = reinterpret_cast<std::int32_t*>(take(list_floats(g)));
    groups_ = reinterpret_cast<Group*>(buffer);
  }

  static std::int64_t floats_needed(const Geometry& g) {
    return g.image + (4 * list_floats(g)) + whole_lines(2 * area(g.window.out));
  }

  void run(const float* y_grad, const std::int32_t* argmax, float* x_grad) {
    put_filters_last(y_grad, transposed_grads_);
    put_filters_last(reinterpret_cast<const float*>(argmax), transposed_argmax_);
    const std::int64_t count = sort_by_window();
    std::fill_n(image_, g_.image, 0.0F);
    for (std::int64_t s = 0; s < g_.strips; ++s) {
      const Strip strip = g_.strip(s);
      for (std::int64_t i = 0, first = 0; i < count; first = groups_[i++].end) {
        strip.scatter({values_ + first, offsets_ + first, groups_[i].end - first},
                      patches_ + strip.offset, strip.vector_offsets,
                      image_ + (groups_[i].pixel * g_.channels));
      }
    }
    const Planes<float> planes{x_grad, g_.channels, 1, g_.window.in};
    for (std::int64_t c = 0; c < g_.channels; c += lanes) {
      from_lanes(g_.inside(image_, c), planes.some_items(c, lanes));
    }
  }

 private:
  /// The entries of the list whose window starts at one pixel.
  struct Group {
    std::int32_t pixel;
    std::int32_t end;
  };

  static std::int64_t list_floats(const Geometry& g) {
    return (g.pooled_pixels * whole_lines(g.filters)) + whole_lines(lanes);
  }

  /// Transposes [filter, pooling window] to [pooling window, filter].
  void put_filters_last(const float* from, float* to) const {
    const Planes<const float> planes{from, g_.filters, 1, {1, g_.pooled_pixels}};
    for (std::int64_t f = 0; f < g_.filters; f += lanes) {
      to_lanes(planes.some_items(f, lanes), {to + f, 0, 0, whole_lines(g_.filters)});
    }
  }

  /// Lists the nonzero gradients, grouped by convolution window, and returns the number of groups.
  /// Neighbouring convolution windows overlap, and each would stall on the other's stores. So the
  /// windows within one pooling window are put far apart in the list.
  std::int64_t sort_by_window() {
    const auto [height, width] = layer_.pooled();
    const auto [tall, wide] = layer_.pool;
    const std::int64_t down = g_.window.stride[0] * padded_size(g_.window)[1];
    const std::int64_t right = g_.window.stride[1];
    const std::int64_t filters = g_.filters;
    const auto patch = static_cast<std::int32_t>(g_.patch);
    std::int32_t length = 0;
    std::int64_t count = 0;
    for (std::int64_t tap = 0; tap < tall * wide; ++tap) {
      const std::int64_t corner = (tap / wide * down) + (tap % wide * right);
      for (std::int64_t x = 0; x < width; ++x) {
        for (std::int64_t y = 0; y < height; ++y) {
          const auto pixel =
              static_cast<std::int32_t>(corner + (y * tall * down) + (x * wide * right));
          const std::int64_t row = ((y * width) + x) * whole_lines(filters);
          const std::int32_t before = length;
          for (std::int32_t f = 0; f < filters; f += lanes) {
            const Floats selected = load<Ints>(transposed_argmax_ + row + f) == pixel
                                        ? load(transposed_grads_ + row + f)
                                        : Floats{};
            length += append_nonzero(selected, (lane_numbers() + f) * patch, values_ + length,
                                     offsets_ + length);
          }
          groups_[count] = {pixel, length};
          count += length != before ? 1 : 0;
        }
      }
    }
    return count;
  }

  const PooledConvolution& layer_;
  const Geometry& g_;
  const float* patches_;
  float* image_;
  float* transposed_grads_;
  float* transposed_argmax_;
  float* values_;
  std::int32_t* offsets_;
  Group* groups_;
};

}  // namespace

void run(const PooledConv2dWeightGrad& kernel, Host& host) {
  const Geometry g(kernel.layer);
  const std::int64_t batch = kernel.layer.conv.batch;
  const std::int64_t slab = divide_up(batch, divide_up(batch * g.image, slab_floats));
  const auto buffers = scratch_floats(host, slab * g.image, g.filters * g.patch);
  float* const images = buffers[0];
  float* const patches = buffers[1];
  for (std::int64_t first = 0; first < batch; first += slab) {
    const std::int64_t count = std::min(slab, batch - first);
    parallel_for_each(host, count, transpose_cycles(count * g.image), [&](std::int64_t n) {
      put_channels_last(g, kernel.x + ((first + n) * g.channels * area(g.window.in)),
                        images + (n * g.image));
    });
    parallel_for_each(host, g.filters, count * g.cycles_per_image(), [&](std::int64_t f) {
      const std::int64_t plane = ((first * g.filters) + f) * g.pooled_pixels;
      float* const patch = patches + (f * g.patch);
      if (first == 0) std::fill_n(patch, g.patch, 0.0F);
      gather_filter(g, kernel.y_grad + plane, kernel.argmax + plane, images, count, patch);
      if (first + count < batch) return;
      float* const filter = kernel.weight_grad + (f * g.terms());
      g.for_each_term([&](std::int64_t term, std::int64_t at) { filter[term] = patch[at]; });
    });
  }
}

void run(const PooledConv2dInputGrad& kernel, Host& host) {
  const Geometry g(kernel.layer);
  const std::int64_t batch = kernel.layer.conv.batch;
  const std::int64_t each = Scatterer::floats_needed(g);
  const auto buffers = scratch_floats(host, g.filters * g.patch, host.threads() * each);
  float* const patches = buffers[0];
  parallel_for_each(host, g.filters, 2 * g.filters * g.patch, [&](std::int64_t f) {
    const float* const filter = kernel.weight + (f * g.terms());
    float* const patch = patches + (f * g.patch);
    std::fill_n(patch, g.patch, 0.0F);
    g.for_each_term([&](std::int64_t term, std::int64_t at) { patch[at] = filter[term]; });
  });
  parallel_for(host, batch, batch * g.cycles_per_image(), [&](Range images, int thread) {
    Scatterer scatterer(kernel.layer, g, patches, buffers[1] + (thread * each));
    for (std::int64_t n = images.begin; n < images.end; ++n) {
      const std::int64_t plane = n * g.filters * g.pooled_pixels;
      scatterer.run(kernel.y_grad + plane, kernel.argmax + plane,
                    kernel.x_grad + (n * g.channels * area(g.window.in)));
    }
  });
}

}  // namespace weft::kernels::cpu
