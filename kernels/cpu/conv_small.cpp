// The weight gradient of a convolution with too few channels to fill a SIMD vector. Each lane holds
// a different image instead, and the lanes are added up at the end. A "term" is a pair of an input
// channel and a tap of the window.

#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/parallel.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr int tile_filters = most_sums / 6;
constexpr int tile_terms = 5;

/// A tile of the weight gradient: several filters by `tile_terms` terms. The last term is repeated
/// if there are fewer.
struct FilterTile {
  Pair size;  ///< Of the output.
  const float* y_grad;
  std::int64_t filter_step;
  std::array<const float*, tile_terms> x;  ///< For the first output.
  Pair x_steps;                            ///< To the next row and column of the output.
  std::int64_t terms;
  float* out;
  std::int64_t out_step;
};

template <int Filters>
void add_tile(const FilterTile& tile) {
  constexpr int count = Filters * tile_terms;
  std::array<Floats, count> sums;
#pragma GCC unroll 32
  for (Floats& sum : sums) sum = Floats{};
  const float* y_grad = tile.y_grad;
  for (std::int64_t row = 0; row < tile.size[0]; ++row) {
    std::int64_t at = row * tile.x_steps[0];
    for (const float* end = y_grad + (tile.size[1] * lanes); y_grad != end; y_grad += lanes) {
#pragma GCC unroll 8
      for (int t = 0; t < tile_terms; ++t) {
#pragma GCC unroll 8
        for (int f = 0; f < Filters; ++f) {
          Floats& sum = sums[(f * tile_terms) + t];
          sum = multiply_add(load(y_grad + (f * tile.filter_step)), load(tile.x[t] + at), sum);
        }
      }
      at += tile.x_steps[1];
    }
  }
  std::array<float, divide_up(count, lanes) * lanes> totals;
#pragma GCC unroll 8
  for (int first = 0; first < count; first += lanes) {
    Square square;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = first + i < count ? sums[first + i] : Floats{};
    store(&totals[first], sum_each(square));
  }
  for (int f = 0; f < Filters; ++f) {
    for (int t = 0; t < tile_terms; ++t) {
      if (t < tile.terms) tile.out[(f * tile.out_step) + t] += totals[(f * tile_terms) + t];
    }
  }
}

constexpr auto tile_functions = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{&add_tile<I + 1>...};
}(std::make_integer_sequence<int, tile_filters>());

}  // namespace

void small_conv_weight_grad(const Window& window, const Planes<const float>& y_grad,
                            const Planes<const float>& x, float* weight_grad, Host& host) {
  const std::int64_t filters = y_grad.channels;
  const std::int64_t taps = area(window.kernel);
  const std::int64_t terms = x.channels * taps;
  const Pair padded = padded_size(window);
  // Each plane is an odd number of vectors long, to avoid cache-set conflicts.
  const std::int64_t x_plane = (area(padded) | 1) * lanes;
  const std::int64_t y_plane = (area(window.out) | 1) * lanes;
  const std::int64_t x_row = padded[1] * lanes;
  const auto buffers = scratch_floats(host, x.channels * x_plane, filters * y_plane);
  float* const images = buffers[0];
  float* const grads = buffers[1];
  if (padded != window.in) std::fill_n(images, x.channels * x_plane, 0.0F);
  std::fill_n(weight_grad, filters * terms, 0.0F);

  const std::int64_t panels = divide_up(filters, tile_filters);
  const std::int64_t strips = divide_up(terms, tile_terms);
  const auto add = [&](std::int64_t task) {
    const Range rows = part_of(filters, panels, task / strips);
    const std::int64_t first = task % strips * tile_terms;
    FilterTile tile{.size = window.out,
                    .y_grad = grads + (rows.begin * y_plane),
                    .filter_step = y_plane,
                    .x_steps = {window.stride[0] * x_row, window.stride[1] * lanes},
                    .terms = terms - first,
                    .out = weight_grad + (rows.begin * terms) + first,
                    .out_step = terms};
    for (int t = 0; t < tile_terms; ++t) {
      const std::int64_t term = std::min(first + t, terms - 1);
      const std::int64_t tap = term % taps;
      tile.x[t] = images + (term / taps * x_plane) +
                  (tap / window.kernel[1] * window.dilation[0] * x_row) +
                  (tap % window.kernel[1] * window.dilation[1] * lanes);
    }
    tile_functions[rows.size() - 1](tile);
  };
  for (std::int64_t first = 0; first < x.items; first += lanes) {
    const auto repack = [&](std::int64_t side) {
      if (side == 0) {
        return to_lanes(y_grad.some_items(first, lanes),
                        {grads, y_plane, window.out[1] * lanes, lanes});
      }
      float* inside = images + (window.padding[0] * x_row) + (window.padding[1] * lanes);
      to_lanes(x.some_items(first, lanes), {inside, x_plane, x_row, lanes});
    };
    parallel_for_each(host, 2, transpose_cycles((x.channels * x_plane) + (filters * y_plane)),
                      repack);
    parallel_for_each(host, panels * strips, filters * terms * area(window.out), add);
  }
}

}  // namespace weft::kernels::cpu
