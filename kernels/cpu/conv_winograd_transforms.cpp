// Along one axis, the method evaluates polynomials at 0, a, -a, b, -b and infinity. The usual a = 1
// and b = 2 save a few multiplications, but give over twice the rounding error of the values here.

#include "kernels/cpu/conv_winograd_transforms.hpp"

namespace weft::kernels::cpu::winograd {
namespace {

// The powers of a and b that are used below are exact in float32.
constexpr float a = 0.625F;
constexpr float b = 1.5F;
constexpr float aa = a * a;
constexpr float bb = b * b;

// For each point, 1 over the product of its distances from the others.
constexpr float scale_0 = 1 / (aa * bb);
constexpr float scale_a = 1 / (2 * aa * (aa - bb));
constexpr float scale_b = 1 / (2 * bb * (bb - aa));

template <std::size_t N>
using Line = std::array<Floats, N>;

/// factor * x + y
Floats scaled_add(float factor, Floats x, Floats y) {
  return multiply_add(splat(factor), x, y);
}

Line<6> input_to_points(const Line<6>& d) {
  const Floats even_a = scaled_add(-bb, d[2], d[4]);
  const Floats odd_a = scaled_add(-bb, d[1], d[3]);
  const Floats even_b = scaled_add(-aa, d[2], d[4]);
  const Floats odd_b = scaled_add(-aa, d[1], d[3]);
  return {scaled_add(aa * bb, d[0], scaled_add(-aa - bb, d[2], d[4])),
          scaled_add(a, odd_a, even_a),
          scaled_add(-a, odd_a, even_a),
          scaled_add(b, odd_b, even_b),
          scaled_add(-b, odd_b, even_b),
          scaled_add(aa * bb, d[1], scaled_add(-aa - bb, d[3], d[5]))};
}

Line<6> filter_to_points(const Line<3>& g) {
  const Floats even_a = scaled_add(scale_a * aa, g[2], scale_a * g[0]);
  const Floats even_b = scaled_add(scale_b * bb, g[2], scale_b * g[0]);
  return {scale_0 * g[0],
          scaled_add(scale_a * a, g[1], even_a),
          scaled_add(-scale_a * a, g[1], even_a),
          scaled_add(scale_b * b, g[1], even_b),
          scaled_add(-scale_b * b, g[1], even_b),
          g[2]};
}

/// The transpose of filter_to_points().
Line<3> points_to_filter(const Line<6>& m) {
  const Floats sum_a = m[1] + m[2];
  const Floats sum_b = m[3] + m[4];
  return {scaled_add(scale_a, sum_a, scaled_add(scale_b, sum_b, scale_0 * m[0])),
          scaled_add(scale_a * a, m[1] - m[2], scale_b * b * (m[3] - m[4])),
          scaled_add(scale_a * aa, sum_a, scaled_add(scale_b * bb, sum_b, m[5]))};
}

Line<4> points_to_output(const Line<6>& m) {
  const Floats sum_a = m[1] + m[2];
  const Floats sum_b = m[3] + m[4];
  const Floats difference_a = m[1] - m[2];
  const Floats difference_b = m[3] - m[4];
  return {m[0] + sum_a + sum_b, scaled_add(a, difference_a, b * difference_b),
          scaled_add(aa, sum_a, bb * sum_b),
          scaled_add(aa * a, difference_a, scaled_add(bb * b, difference_b, m[5]))};
}

/// The transpose of points_to_output().
Line<6> output_to_points(const Line<4>& y) {
  const Floats even_a = scaled_add(aa, y[2], y[0]);
  const Floats odd_a = scaled_add(aa, y[3], y[1]);
  const Floats even_b = scaled_add(bb, y[2], y[0]);
  const Floats odd_b = scaled_add(bb, y[3], y[1]);
  return {y[0],
          scaled_add(a, odd_a, even_a),
          scaled_add(-a, odd_a, even_a),
          scaled_add(b, odd_b, even_b),
          scaled_add(-b, odd_b, even_b),
          y[3]};
}

/// Applies a transform along both axes of a square. It calls `read(row, column)` by columns, and
/// then `write(row, column, value)` by rows.
template <std::size_t In, std::size_t Out, class Read, class Write>
[[gnu::always_inline]] inline void along_both_axes(Line<Out> (&transform)(const Line<In>&),
                                                   const Read& read, const Write& write) {
  std::array<Line<In>, Out> half;
#pragma GCC unroll 6
  for (int j = 0; j < int{In}; ++j) {
    Line<In> column;
#pragma GCC unroll 6
    for (int i = 0; i < int{In}; ++i) column[i] = read(i, j);
    const Line<Out> done = transform(column);
#pragma GCC unroll 6
    for (int i = 0; i < int{Out}; ++i) half[i][j] = done[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < int{Out}; ++i) {
    const Line<Out> done = transform(half[i]);
#pragma GCC unroll 6
    for (int j = 0; j < int{Out}; ++j) write(i, j, done[j]);
  }
}

/// A `write` for along_both_axes(), to one place in each point's matrix.
auto point_writer(float*& to, std::int64_t step) {
  return [&to, step](int, int, Floats value) {
    store(to, value);
    to = opaque(to + step);
  };
}

/// A `read` for along_both_axes(), from one place in each point's matrix. It reads by rows where
/// columns are asked for, so the result is transposed.
auto point_reader(const float*& from, std::int64_t step) {
  return [&from, step](int, int) {
    const Floats value = load(from);
    from = opaque(from + step);
    return value;
  };
}

// The transforms of pixels take a cache line of channels at a time.
constexpr std::int64_t group = floats_per_line;

/// Along one axis, the pixels of an image that some tiles cover, if each is `side` long and the
/// first tile of all starts at -`padding`.
Range covered(Range tiles, std::int64_t side, std::int64_t padding, std::int64_t length) {
  const std::int64_t end = ((tiles.end - 1) * tile_side) + side - padding;
  return {std::clamp<std::int64_t>((tiles.begin * tile_side) - padding, 0, length),
          std::clamp<std::int64_t>(end, 0, length)};
}

/// Transforms the square of pixels at (top, left) in a buffer of the given size, with zeros for
/// those outside it.
template <std::size_t Side, Line<6> (&Transform)(const Line<Side>&)>
[[gnu::flatten, gnu::noinline]] void transform_tile(const float* pixels, Pair size,
                                                    std::int64_t top, std::int64_t left, float* to,
                                                    std::int64_t step) {
  alignas(64) static constexpr std::array<float, Side * group> zeros{};
  std::array<const float*, Side> rows;
  const auto inside = [](std::int64_t i, std::int64_t length) {
    return static_cast<std::uint64_t>(i) < static_cast<std::uint64_t>(length);
  };
#pragma GCC unroll 6
  for (int i = 0; i < int{Side}; ++i) {
    rows[i] =
        inside(top + i, size[0]) ? pixels + ((((top + i) * size[1]) + left) * group) : zeros.data();
  }
  const auto write = point_writer(to, step);
  if (left >= 0 && left + int{Side} <= size[1]) {
    along_both_axes(Transform, [&](int i, int j) { return load(rows[i] + (j * group)); }, write);
  } else {
    const auto read = [&](int i, int j) {
      return inside(left + j, size[1]) ? load(rows[i] + (j * group)) : Floats{};
    };
    along_both_axes(Transform, read, write);
  }
}

template <std::size_t Side, Line<6> (&Transform)(const Line<Side>&)>
void transform_tiles(const Planes<const float>& images, Pair padding, const Box& block,
                     const Matrices& to, float* pixels) {
  const Range rows = covered(block.rows, Side, padding[0], images.size[0]);
  const Range columns = covered(block.columns, Side, padding[1], images.size[1]);
  const Pair size{rows.size(), columns.size()};
  for (std::int64_t n = 0; n < block.images.size(); ++n) {
    for (std::int64_t c = 0; c < images.channels; c += group) {
      const Planes<const float> some = images.some_channels(c, group);
      to_channels_last(crop_of(some, block.images.begin + n, rows, columns), pixels, group,
                       size[1] * group);
      float* out = to.data + (n * block.per_image() * to.width) + c;
      for (std::int64_t y = block.rows.begin; y < block.rows.end; ++y) {
        const std::int64_t top = (y * tile_side) - padding[0] - rows.begin;
        for (std::int64_t x = block.columns.begin; x < block.columns.end; ++x, out += to.width) {
          const std::int64_t left = (x * tile_side) - padding[1] - columns.begin;
          for (std::int64_t lane = 0; lane < some.channels; lane += lanes)
            transform_tile<Side, Transform>(pixels + lane, size, top, left, out + lane, to.step);
        }
      }
    }
  }
}

/// Writes the first `size` rows and columns of a tile.
[[gnu::flatten]] void restore_tile(const float* from, std::int64_t step, Floats bias, Pair size,
                                   float* to, std::int64_t row_step) {
  along_both_axes(points_to_output, point_reader(from, step), [&](int j, int i, Floats value) {
    if (i < size[0] && j < size[1]) store(to + (i * row_step) + (j * group), value + bias);
  });
}

}  // namespace

void transform_input(const Planes<const float>& x, Pair padding, const Box& block,
                     const Matrices& to, float* pixels) {
  transform_tiles<6, input_to_points>(x, padding, block, to, pixels);
}

void transform_output_grad(const Planes<const float>& y_grad, const Box& block, const Matrices& to,
                           float* pixels) {
  transform_tiles<tile_side, output_to_points>(y_grad, {0, 0}, block, to, pixels);
}

void restore_output(const Matrices& from, const Box& block, const float* bias,
                    const Planes<float>& y, float* pixels) {
  const Range rows = covered(block.rows, tile_side, 0, y.size[0]);
  const Range columns = covered(block.columns, tile_side, 0, y.size[1]);
  const std::int64_t row_step = columns.size() * group;
  for (std::int64_t n = 0; n < block.images.size(); ++n) {
    for (std::int64_t c = 0; c < y.channels; c += group) {
      const Planes<float> some = y.some_channels(c, group);
      std::array<float, group> biases{};
      if (bias != nullptr) std::copy_n(bias + c, some.channels, biases.begin());
      const float* in = from.data + (n * block.per_image() * from.width) + c;
      for (std::int64_t top = 0; top < rows.size(); top += tile_side) {
        for (std::int64_t left = 0; left < columns.size(); left += tile_side, in += from.width) {
          for (std::int64_t lane = 0; lane < some.channels; lane += lanes) {
            restore_tile(in + lane, from.step, load(&biases[lane]),
                         {rows.size() - top, columns.size() - left},
                         pixels + (top * row_step) + (left * group) + lane, row_step);
          }
        }
      }
      from_channels_last(pixels, group, row_step,
                         crop_of(some, block.images.begin + n, rows, columns));
    }
  }
}

[[gnu::flatten]] void transform_weight(const Planes<const float>& weight, bool flipped,
                                       const Matrices& to, float* buffer) {
  const std::int64_t width = to.width;
  const std::int64_t step = to.step;
  const std::int64_t first_tap = flipped ? (taps - 1) * width : 0;
  const std::int64_t tap_step = flipped ? -width : width;
  // A few channels at a time, so that the buffer stays in the L1 cache.
  for (std::int64_t first = 0; first < weight.channels; first += group) {
    const std::int64_t count = std::min(group, weight.channels - first);
    to_channels_last({.data = weight.data + (first * weight.channel_stride),
                      .planes = weight.items,
                      .plane_stride = weight.item_stride,
                      .size = {count, taps},
                      .row_stride = weight.channel_stride,
                      .next = group * weight.channel_stride},
                     buffer, width, taps * width);
    for (std::int64_t c = 0; c < count; ++c) {
      for (std::int64_t lane = 0; lane < width; lane += lanes) {
        const float* const in = buffer + (c * taps * width) + first_tap + lane;
        float* out = to.data + ((first + c) * width) + lane;
        along_both_axes(
            filter_to_points, [&](int i, int j) { return load(in + (((3 * i) + j) * tap_step)); },
            point_writer(out, step));
      }
    }
  }
}

[[gnu::flatten]] void restore_weight_grad(const Matrices& from, bool adds, float* sums) {
  const Matrices all = from;
  for (std::int64_t c = 0; c < all.rows; ++c) {
    for (std::int64_t lane = 0; lane < all.width; lane += lanes) {
      const float* in = all.data + (c * all.width) + lane;
      float* const out = sums + (c * taps * all.width) + lane;
      along_both_axes(points_to_filter, point_reader(in, all.step), [&](int j, int i, Floats sum) {
        float* const place = out + (((3 * i) + j) * all.width);
        store(place, adds ? load(place) + sum : sum);
      });
    }
  }
}

}  // namespace weft::kernels::cpu::winograd
