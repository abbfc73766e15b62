// Convolution with 3 x 3 filters and stride 1 by Winograd's method, which needs a quarter of the
// multiplications. A task transforms a block of tiles, multiplies matrices at each of the 36
// points, and transforms the products back, all within the cache. A "panel" is as many filters as
// two vectors hold, and a "slice" is a range of input channels.

#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/conv_winograd_transforms.hpp"

namespace weft::kernels::cpu::winograd {
namespace {

constexpr int panel_vectors = 2;
constexpr int most_rows = most_sums / panel_vectors;
constexpr std::int64_t panel_filters = panel_vectors * lanes;
constexpr std::int64_t slice_channels = 64;

// The tiles in a block. Small blocks stay in the L2 cache, and large ones transform the weight or
// its gradient less often.
constexpr std::int64_t small_block = 64;
constexpr std::int64_t large_block = 128;

/// The most that a task holds of a transformed input, or of the weight's gradient.
constexpr std::int64_t most_task_floats = std::int64_t{1} << 21;
/// Up to this size, the weight is transformed once for all tasks.
constexpr std::int64_t most_shared_floats = std::int64_t{1} << 20;

/// The arguments of multiply_rows(): some rows of out = a b, or of out += a b.
struct RowProduct {
  const float* a;
  std::int64_t row_step;
  std::int64_t depth_step;
  std::int64_t depth;
  const float* b;
  float* out;
  bool adds;
};

template <int Rows, int Vectors>
void multiply_rows(const RowProduct& product) {
  std::array<Floats, std::size_t{Rows} * Vectors> sums;
#pragma GCC unroll 32
  for (Floats& sum : sums) sum = Floats{};
  // Three rows for each pointer, so that the addresses need few registers.
  std::array<const float*, divide_up(Rows, 3)> left;
  const std::int64_t row_step = product.row_step;
#pragma GCC unroll 4
  for (int i = 0; i < Rows; i += 3) left[i / 3] = product.a + (i * row_step);
  const float* right = product.b;
  const float* const end = right + (product.depth * Vectors * lanes);
  do {
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Floats scalar = splat(left[i / 3][i % 3 * row_step]);
#pragma GCC unroll 2
      for (int j = 0; j < Vectors; ++j) {
        Floats& sum = sums[(i * Vectors) + j];
        sum = multiply_add(scalar, load(right + (j * lanes)), sum);
      }
    }
#pragma GCC unroll 4
    for (const float*& rows : left) rows = opaque(rows + product.depth_step);
    right += Vectors * lanes;
  } while (right != end);
  float* const out = product.out;
  const bool adds = product.adds;
#pragma GCC unroll 32
  for (int s = 0; s < Rows * Vectors; ++s) {
    if (adds) sums[s] += load(out + (s * lanes));
    store(out + (s * lanes), sums[s]);
  }
}

enum class Left : std::uint8_t { plain, transposed };

/// At each point, out = left right, or out += left right.
void multiply_points(const Matrices& left, Left layout, const Matrices& right, const Matrices& out,
                     bool adds) {
  static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_rows<(I / panel_vectors) + 1, (I % panel_vectors) + 1>...};
  }(std::make_integer_sequence<int, most_rows * panel_vectors>());
  // Pieces of nearly equal height, since a short one cannot keep the multipliers busy.
  const std::int64_t pieces = divide_up(out.rows, most_rows);
  const std::int64_t height = out.rows / pieces;
  const std::int64_t taller = out.rows % pieces;
  RowProduct product{.row_step = layout == Left::plain ? left.width : 1,
                     .depth_step = layout == Left::plain ? 1 : left.width,
                     .depth = right.rows,
                     .adds = adds};
  for (std::int64_t point = 0; point < points; ++point) {
    product.a = left.data + (point * left.step);
    product.b = right.data + (point * right.step);
    product.out = out.data + (point * out.step);
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
      const std::int64_t rows = piece < taller ? height + 1 : height;
      table[((rows - 1) * panel_vectors) + (out.width / lanes) - 1](product);
      product.a += rows * product.row_step;
      product.out += rows * out.width;
    }
  }
}

/// How a layer is cut up, and the shapes of the transformed pieces.
struct Plan {
  std::int64_t channels;
  std::int64_t filters;
  Boxes blocks;
  std::int64_t slices = divide_up(channels, slice_channels);
  std::int64_t panels = divide_up(filters, panel_filters);
  std::int64_t slice_depth = std::min(channels, slice_channels);
  std::int64_t panel_width = whole_vectors(std::min(filters, panel_filters));
  // The most floats in the transform of one slice of a block, of one panel of a block, and of one
  // slice of a panel.
  std::int64_t input_floats = points * point_step(blocks[0].cells(), whole_vectors(slice_depth));
  std::int64_t output_floats = points * point_step(blocks[0].cells(), panel_width);
  std::int64_t weight_floats = points * point_step(slice_depth, panel_width);

  std::int64_t depth(std::int64_t slice) const {
    return std::min(slice_channels, channels - (slice * slice_channels));
  }

  std::int64_t width(std::int64_t panel) const {
    return whole_vectors(std::min(panel_filters, filters - (panel * panel_filters)));
  }

  std::int64_t cycles() const { return blocks.cells() * points * channels * panels; }

  Matrices input(float* all, const Box& block, std::int64_t slice) const {
    return {all + (slice * input_floats), block.cells(), whole_vectors(depth(slice))};
  }

  void transform(const Planes<const float>& x, Pair padding, const Box& block, float* all,
                 float* pixels) const {
    for (std::int64_t slice = 0; slice < slices; ++slice) {
      transform_input(x.some_channels(slice * slice_channels, slice_channels), padding, block,
                      input(all, block, slice), pixels);
    }
  }
};

Pair tiles_over(Pair size) {
  return {divide_up(size[0], tile_side), divide_up(size[1], tile_side)};
}

/// Blocks of `tiles` tiles, or of fewer if their transformed input would be too large.
Boxes blocks_of(const Planes<const float>& x, Pair out, std::int64_t tiles) {
  return {x.items, tiles_over(out),
          std::clamp<std::int64_t>(most_task_floats / (points * x.channels), 1, tiles)};
}

}  // namespace

void convolve(const Planes<const float>& x, const Planes<const float>& weight, bool flipped,
              Pair padding, const float* bias, const Planes<float>& y, Host& host) {
  const bool shares = points * x.channels * whole_vectors(y.channels) <= most_shared_floats &&
                      y.items * area(tiles_over(y.size)) > small_block;
  const Plan plan{x.channels, y.channels, blocks_of(x, y.size, shares ? small_block : large_block)};
  const std::array sizes{
      plan.slices * plan.input_floats, plan.output_floats, shares ? 0 : plan.weight_floats,
      std::max(pixel_floats(plan.blocks[0]), taps * floats_per_line * panel_filters)};
  const std::int64_t shared_floats = shares ? plan.panels * plan.slices * plan.weight_floats : 0;
  const ThreadBuffers buffers(host, shared_floats, sizes);

  const auto weights = [&](std::int64_t panel, std::int64_t slice, int thread) {
    return Matrices{shares
                        ? buffers.shared() + (((panel * plan.slices) + slice) * plan.weight_floats)
                        : buffers.of(thread)[2],
                    plan.depth(slice), plan.width(panel)};
  };
  const auto prepare = [&](std::int64_t panel, std::int64_t slice, int thread) {
    transform_weight(weight.some_items(panel * panel_filters, panel_filters)
                         .some_channels(slice * slice_channels, slice_channels),
                     flipped, weights(panel, slice, thread), buffers.of(thread)[3]);
  };
  if (shares) {
    parallel_for(host, plan.panels * plan.slices, shared_floats / 4, [&](Range tasks, int thread) {
      for (std::int64_t i = tasks.begin; i < tasks.end; ++i)
        prepare(i / plan.slices, i % plan.slices, thread);
    });
  }

  const std::int64_t ranges = pieces_per_task(plan.blocks.count(), plan.panels, host);
  parallel_for(host, plan.blocks.count() * ranges, plan.cycles(), [&](Range tasks, int thread) {
    const auto [inputs, products, own_weights, pixels] = buffers.of(thread);
    for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
      const Box block = plan.blocks[task / ranges];
      const Range panels = part_of(plan.panels, ranges, task % ranges);
      plan.transform(x, padding, block, inputs, pixels);
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Matrices sums{products, block.cells(), plan.width(panel)};
        for (std::int64_t slice = 0; slice < plan.slices; ++slice) {
          if (!shares) prepare(panel, slice, thread);
          multiply_points(plan.input(inputs, block, slice), Left::plain,
                          weights(panel, slice, thread), sums, slice > 0);
        }
        const std::int64_t first = panel * panel_filters;
        restore_output(sums, block, bias != nullptr ? bias + first : nullptr,
                       y.some_channels(first, panel_filters), pixels);
      }
    }
  });
}

void weight_grad(const Planes<const float>& y_grad, const Planes<const float>& x, Pair padding,
                 float* result, Host& host) {
  const bool wide = y_grad.channels >= 2 * slice_channels;
  const Plan plan{x.channels, y_grad.channels,
                  blocks_of(x, y_grad.size, wide ? large_block : small_block)};
  const std::int64_t terms = x.channels * taps;
  const std::int64_t count = plan.filters * terms;
  // Each part but the first needs a gradient of its own.
  const std::int64_t parts =
      std::min({plan.blocks.count(), most_partial_sums, 1 + (most_task_floats / 2 / count)});
  const bool accumulates = plan.blocks.count() > parts;
  const std::int64_t panel_floats = terms * plan.panel_width;
  const std::int64_t ranges = std::max(
      pieces_per_task(parts, plan.panels, host),
      accumulates ? std::min(plan.panels, divide_up(plan.panels * panel_floats, most_task_floats))
                  : 1);
  const std::int64_t sum_floats = accumulates ? divide_up(plan.panels, ranges) * panel_floats
                                              : plan.slice_depth * taps * plan.panel_width;
  const ThreadBuffers buffers(
      host, (parts - 1) * count,
      std::array{plan.slices * plan.input_floats, plan.output_floats, plan.weight_floats,
                 sum_floats, pixel_floats(plan.blocks[0])});

  const auto sum_part = [&](std::int64_t part, Range panels, int thread) {
    const auto [inputs, outputs, products, all_sums, pixels] = buffers.of(thread);
    float* const out = part == 0 ? result : buffers.shared() + ((part - 1) * count);
    const Range blocks = part_of(plan.blocks.count(), parts, part);
    for (std::int64_t i = blocks.begin; i < blocks.end; ++i) {
      const Box block = plan.blocks[i];
      plan.transform(x, padding, block, inputs, pixels);
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Planes<const float> some = y_grad.some_channels(panel * panel_filters, panel_filters);
        const Matrices grads{outputs, block.cells(), plan.width(panel)};
        transform_output_grad(some, block, grads, pixels);
        for (std::int64_t slice = 0; slice < plan.slices; ++slice) {
          const Matrices product{products, plan.depth(slice), grads.width};
          multiply_points(plan.input(inputs, block, slice), Left::transposed, grads, product,
                          false);
          const std::int64_t term = slice * slice_channels * taps;
          float* const sums =
              all_sums +
              (accumulates ? ((panel - panels.begin) * panel_floats) + (term * grads.width) : 0);
          restore_weight_grad(product, i > blocks.begin, sums);
          if (i + 1 < blocks.end) continue;
          from_channels_last(sums, grads.width, 0,
                             {.data = out + (panel * panel_filters * terms) + term,
                              .planes = some.channels,
                              .plane_stride = terms,
                              .size = {1, product.rows * taps},
                              .next = product.rows * taps});
        }
      }
    }
  };
  parallel_for(host, parts * ranges, plan.cycles(), [&](Range tasks, int thread) {
    for (std::int64_t task = tasks.begin; task < tasks.end; ++task)
      sum_part(task / ranges, part_of(plan.panels, ranges, task % ranges), thread);
  });
  add_parts(result, buffers.shared(), parts - 1, count, host);
}

}  // namespace weft::kernels::cpu::winograd
