// Depthwise convolution, with one channel in each SIMD lane. A task copies a strip of rows to a
// buffer that has zeros for the padding. Tables hold the offsets of the pixels and the taps in that
// buffer, so the same loops serve every size, stride and dilation, and short rows waste nothing.

#include "kernels/cpu/channels_last.hpp"
#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/conv_tasks.hpp"

#include <span>
#include <vector>

namespace weft::kernels::cpu {
namespace {

/// How many sums are made at once. It is enough to hide the latency of a multiply-add, and each
/// still has a register for its address.
constexpr int sums_at_once = 9;
/// About how many floats of the source and the result a strip holds.
constexpr std::int64_t depthwise_strip_floats = 32768;

std::int32_t vector_offset(std::int64_t vectors) {
  return static_cast<std::int32_t>(vectors * lanes);
}

/// Along one axis, which pixels of the source each pixel of the result reads. The source is x and
/// the result is y, or for the input's gradient the reverse. The result's pixel `phases * u +
/// phase` reads the source's pixel `step * u + shift` for each tap of its phase.
struct Sweep {
  struct Tap {
    std::int64_t phase;
    std::int64_t index;
    std::int64_t shift;
  };

  Sweep(const Window& w, std::size_t d, bool backward)
      : source(backward ? w.out[d] : w.in[d]),
        result(backward ? w.in[d] : w.out[d]),
        phases(backward ? w.stride[d] : 1),
        step(backward ? 1 : w.stride[d]) {
    for (std::int64_t tap = 0; tap < w.kernel[d]; ++tap) {
      const std::int64_t position = input_position(w, d, 0, tap);
      const std::int64_t phase = ((position % phases) + phases) % phases;
      taps.push_back({phase, tap, backward ? (phase - position) / phases : position});
      before = std::max(before, -taps.back().shift);
      after = std::max(after, taps.back().shift);
    }
  }

  /// How many of the result's first `pixels` pixels have this phase.
  std::int64_t in_phase(std::int64_t pixels, std::int64_t phase) const {
    return divide_up(pixels - phase, phases);
  }

  /// How many pixels of the padded source the result's first `pixels` pixels read.
  std::int64_t span(std::int64_t pixels) const {
    return before + ((in_phase(pixels, 0) - 1) * step) + after + 1;
  }

  std::int64_t source;
  std::int64_t result;
  std::int64_t phases;
  std::int64_t step;
  std::vector<Tap> taps;
  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// The pixels of a strip of the result that have the same taps, row by row. Each list has pairs of
/// offsets, of which the first is into the source's buffer.
struct Phase {
  using Offsets = std::vector<std::array<std::int32_t, 2>>;

  Offsets taps;    ///< The second offset is into the weights.
  Offsets pixels;  ///< The second offset is into the result's buffer.
  std::int64_t in_last_strip;
};

/// Computes the first `count` pixels of a phase.
void sum_taps(const Phase& phase, std::int64_t count, const float* source, const float* weights,
              Floats bias, float* result) {
  const auto* const pixels = phase.pixels.data();
  for (std::int64_t first = 0; first < count; first += sums_at_once) {
    std::array<const float*, sums_at_once> in;
    std::array<Floats, sums_at_once> sums;
#pragma GCC unroll 16
    for (int j = 0; j < sums_at_once; ++j) {
      in[j] = opaque(source + pixels[first + j][0]);
      sums[j] = bias;
    }
    for (const auto [shift, tap] : phase.taps) {
      const Floats weight = load(weights + tap);
#pragma GCC unroll 16
      for (int j = 0; j < sums_at_once; ++j)
        sums[j] = multiply_add(weight, load(in[j] + shift), sums[j]);
    }
#pragma GCC unroll 16
    for (int j = 0; j < sums_at_once; ++j) store(result + pixels[first + j][1], sums[j]);
  }
}

/// Adds the first `count` pixels' share of the weight's gradient to `totals`.
void sum_pixels(const Phase& phase, std::int64_t count, const float* source, const float* grads,
                float* totals) {
  const std::int64_t taps = std::ssize(phase.taps);
  for (std::int64_t first = 0; first < taps; first += sums_at_once) {
    std::array<const float*, sums_at_once> in;
    std::array<Floats, sums_at_once> sums;
#pragma GCC unroll 16
    for (int j = 0; j < sums_at_once; ++j) {
      in[j] = opaque(source + phase.taps[std::min(first + j, taps - 1)][0]);
      sums[j] = Floats{};
    }
    for (const auto [shift, pixel] : std::span(phase.pixels).first(count)) {
      const Floats grad = load(grads + pixel);
#pragma GCC unroll 16
      for (int j = 0; j < sums_at_once; ++j)
        sums[j] = multiply_add(grad, load(in[j] + shift), sums[j]);
    }
#pragma GCC unroll 16
    for (int j = 0; j < sums_at_once; ++j) {
      float* const total = totals + ((first + j) * lanes);
      if (first + j < taps) store(total, load(total) + sums[j]);
    }
  }
}

class Depthwise {
 public:
  Depthwise(const Convolution& conv, bool backward)
      : conv_(conv),
        down_(conv.window, 0, backward),
        across_(conv.window, 1, backward),
        taps_(area(conv.window.kernel)),
        width_(std::max(across_.span(across_.result), across_.before + across_.source)) {
    const std::int64_t steps = down_.in_phase(down_.result, 0);
    const std::int64_t step_floats =
        ((down_.step * width_) + (down_.phases * across_.result)) * lanes;
    // Neighbouring strips both copy the rows between them.
    const std::int64_t most = std::max(divide_up(depthwise_strip_floats, step_floats),
                                       2 * (down_.before + down_.after) / down_.step);
    rows_ = divide_up(steps, divide_up(steps, most)) * down_.phases;
    strips_ = divide_up(down_.result, rows_);
    height_ = down_.span(rows_);
    places_.reserve(height_ * across_.source);
    for (std::int64_t y = 0; y < height_; ++y) {
      for (std::int64_t x = 0; x < across_.source; ++x)
        places_.push_back(vector_offset((y * width_) + across_.before + x));
    }
    for (std::int64_t y = 0; y < down_.phases; ++y) {
      for (std::int64_t x = 0; x < across_.phases; ++x) phases_.push_back(phase_at(y, x));
    }
  }

  void convolve(const float* source, const float* weight, const float* bias, float* result,
                Host& host) const {
    const ThreadBuffers buffers(host, 0, buffer_sizes());
    const std::int64_t units = conv_.batch * strips_;
    parallel_for(host, vectors() * units, cycles(), [&](Range tasks, int thread) {
      const auto [padded, sums, weights] = buffers.of(thread);
      std::fill_n(padded, height_ * width_ * lanes, 0.0F);
      for (std::int64_t vector = tasks.begin / units; vector * units < tasks.end; ++vector) {
        const std::int64_t channel = vector * lanes;
        const std::int64_t count = std::min(lanes, conv_.groups - channel);
        to_channels_last({weight + (channel * taps_), count, taps_, {1, taps_}}, weights, lanes, 0);
        const Floats start = bias != nullptr ? load_first(bias + channel, count) : Floats{};
        const Range own{std::max<std::int64_t>(tasks.begin - (vector * units), 0),
                        std::min(tasks.end - (vector * units), units)};
        for_each_strip(own, [&](std::int64_t image, std::int64_t strip) {
          pad_strip(source, image, channel, strip, padded);
          for (const Phase& phase : phases_)
            sum_taps(phase, pixels_in(phase, strip), padded, weights, start, sums);
          from_channels_last(sums, lanes, across_.result * lanes,
                             result_strip(result, image, channel, strip));
        });
      }
    });
  }

  void weight_grad(const float* y_grad, const float* x, float* result, Host& host) const {
    const std::int64_t units = conv_.batch * strips_;
    const std::int64_t parts = std::min(units, divide_up(most_partial_sums, vectors()));
    const std::int64_t size = conv_.groups * taps_;
    const ThreadBuffers buffers(host, (parts - 1) * size, buffer_sizes());
    parallel_for(host, vectors() * parts, cycles(), [&](Range tasks, int thread) {
      const auto [padded, grads, totals] = buffers.of(thread);
      std::fill_n(padded, height_ * width_ * lanes, 0.0F);
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        const std::int64_t channel = task / parts * lanes;
        const std::int64_t part = task % parts;
        std::fill_n(totals, taps_ * lanes, 0.0F);
        for_each_strip(part_of(units, parts, part), [&](std::int64_t image, std::int64_t strip) {
          pad_strip(x, image, channel, strip, padded);
          to_channels_last(result_strip(y_grad, image, channel, strip), grads, lanes,
                           across_.result * lanes);
          sum_pixels(phases_[0], pixels_in(phases_[0], strip), padded, grads, totals);
        });
        float* const out = part == 0 ? result : buffers.shared() + ((part - 1) * size);
        from_channels_last(
            totals, lanes, 0,
            {out + (channel * taps_), std::min(lanes, conv_.groups - channel), taps_, {1, taps_}});
      }
    });
    add_parts(result, buffers.shared(), parts - 1, size, host);
  }

 private:
  Phase phase_at(std::int64_t y, std::int64_t x) const {
    const std::int64_t columns = across_.in_phase(across_.result, x);
    Phase phase{.in_last_strip =
                    down_.in_phase(down_.result - ((strips_ - 1) * rows_), y) * columns};
    for (const Sweep::Tap& high : down_.taps) {
      for (const Sweep::Tap& wide : across_.taps) {
        if (high.phase != y || wide.phase != x) continue;
        phase.taps.push_back(
            {vector_offset(((high.shift + down_.before) * width_) + wide.shift + across_.before),
             vector_offset((high.index * conv_.window.kernel[1]) + wide.index)});
      }
    }
    phase.pixels.reserve((rows_ / down_.phases * columns) + sums_at_once);
    for (std::int64_t u = 0; u < rows_ / down_.phases; ++u) {
      for (std::int64_t v = 0; v < columns; ++v) {
        phase.pixels.push_back({vector_offset((u * down_.step * width_) + (v * across_.step)),
                                vector_offset((((u * down_.phases) + y) * across_.result) +
                                              (v * across_.phases) + x)});
      }
    }
    // sum_taps() may run past the end. Those sums go to a spare vector.
    phase.pixels.resize(phase.pixels.size() + sums_at_once,
                        {0, vector_offset(rows_ * across_.result)});
    return phase;
  }

  std::int64_t pixels_in(const Phase& phase, std::int64_t strip) const {
    return strip + 1 == strips_ ? phase.in_last_strip : std::ssize(phase.pixels) - sums_at_once;
  }

  std::int64_t vectors() const { return divide_up(conv_.groups, lanes); }

  std::int64_t cycles() const {
    const Window& w = conv_.window;
    return conv_.batch * vectors() * ((4 * area(w.in)) + ((4 + (taps_ / 2)) * area(w.out)));
  }

  /// For a strip of the source, a strip of the result, and the weights.
  std::array<std::int64_t, 3> buffer_sizes() const {
    return {height_ * width_ * lanes, ((rows_ * across_.result) + 1) * lanes, taps_ * lanes};
  }

  /// Calls `body(image, strip)` for a range of the strips of all images.
  template <class Body>
  void for_each_strip(Range all, const Body& body) const {
    std::int64_t image = all.begin / strips_;
    std::int64_t strip = all.begin % strips_;
    for (std::int64_t left = all.size(); left > 0; --left) {
      body(image, strip);
      if (++strip < strips_) continue;
      strip = 0;
      ++image;
    }
  }

  /// Some rows of one vector's channels.
  template <class T>
  Crop<T> rows_of(T* data, Pair size, std::int64_t image, std::int64_t channel, Range rows) const {
    const std::int64_t plane = area(size);
    return {.data = data + (((image * conv_.groups) + channel) * plane) + (rows.begin * size[1]),
            .planes = std::min(lanes, conv_.groups - channel),
            .plane_stride = plane,
            .size = {rows.size(), size[1]},
            .next = (rows.end < size[0] && strips_ > 1
                         ? rows.size() * size[1]
                         : (conv_.groups * plane) - (rows.begin * size[1]))};
  }

  template <class T>
  Crop<T> result_strip(T* data, std::int64_t image, std::int64_t channel,
                       std::int64_t strip) const {
    return rows_of(data, {down_.result, across_.result}, image, channel,
                   {strip * rows_, std::min((strip + 1) * rows_, down_.result)});
  }

  void pad_strip(const float* source, std::int64_t image, std::int64_t channel, std::int64_t strip,
                 float* padded) const {
    const std::int64_t top = (strip * rows_ / down_.phases * down_.step) - down_.before;
    const std::int64_t first = std::clamp<std::int64_t>(-top, 0, height_);
    const std::int64_t end = std::clamp(down_.source - top, first, height_);
    const std::int64_t row = width_ * lanes;
    // Another strip may have left pixels where this one has padding.
    if (strips_ > 1) {
      std::fill_n(padded, first * row, 0.0F);
      std::fill_n(padded + (end * row), (height_ - end) * row, 0.0F);
    }
    if (first == end) return;
    to_channels_last(
        rows_of(source, {down_.source, across_.source}, image, channel, {top + first, top + end}),
        padded + (first * row), places_.data());
  }

  const Convolution& conv_;
  Sweep down_;
  Sweep across_;
  std::int64_t taps_;
  std::int64_t width_;  ///< `width_` and `height_` are those of a padded strip of the source.
  std::int64_t height_;
  std::int64_t rows_;  ///< In a strip of the result.
  std::int64_t strips_;
  std::vector<std::int32_t> places_;  ///< Where each pixel of the source goes in the padded strip.
  std::vector<Phase> phases_;
};

}  // namespace

bool is_depthwise(const Convolution& conv) {
  constexpr std::int64_t most_pixels = std::int64_t{1} << 15;
  const Window& w = conv.window;
  if (conv.in_channels != conv.groups || conv.out_channels != conv.groups) return false;
  for (const Pair& pair : {w.kernel, w.stride, w.dilation, w.padding}) {
    if (pair[0] > 256 || pair[1] > 256) return false;
  }
  const std::int64_t rows = ((w.kernel[0] - 1) * w.dilation[0]) + w.stride[0] + w.padding[0];
  return padded_size(w)[1] <= most_pixels / rows;
}

void by_depthwise(const Conv2d& kernel, Host& host) {
  Depthwise(kernel.conv, false)
      .convolve(static_cast<const float*>(kernel.x), static_cast<const float*>(kernel.weight),
                static_cast<const float*>(kernel.bias), static_cast<float*>(kernel.y), host);
}

void by_depthwise(const Conv2dInputGrad& kernel, Host& host) {
  Depthwise(kernel.conv, true)
      .convolve(static_cast<const float*>(kernel.y_grad), static_cast<const float*>(kernel.weight),
                nullptr, static_cast<float*>(kernel.x_grad), host);
}

void by_depthwise(const Conv2dWeightGrad& kernel, Host& host) {
  Depthwise(kernel.conv, false)
      .weight_grad(static_cast<const float*>(kernel.y_grad), static_cast<const float*>(kernel.x),
                   static_cast<float*>(kernel.weight_grad), host);
}

}  // namespace weft::kernels::cpu
