#pragma once

// The transforms of Winograd's F(4 x 4, 3 x 3). A "tile" is 4 x 4 pixels of the output, with the
// 6 x 6 pixels of the input under them. A tile and a filter each transform into 36 "points", and
// the convolution is one multiplication at each point. A "block" is a Box of tiles.

#include "kernels/cpu/channels_last.hpp"
#include "kernels/cpu/conv_tasks.hpp"

namespace weft::kernels::cpu::winograd {

inline constexpr std::int64_t tile_side = 4;
inline constexpr std::int64_t points = 36;
inline constexpr std::int64_t taps = 9;

/// The distance between two points' matrices: an odd number of cache lines, to avoid cache-set
/// conflicts.
constexpr std::int64_t point_step(std::int64_t rows, std::int64_t width) {
  return whole_lines(rows * width) | floats_per_line;
}

/// A matrix for each point. Its rows are padded to whole vectors.
struct Matrices {
  float* data;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t step = point_step(rows, width);
};

/// The size of the buffer `pixels` that the transforms of a block need.
inline std::int64_t pixel_floats(const Box& block) {
  return ((block.rows.size() * tile_side) + 2) * ((block.columns.size() * tile_side) + 2) *
         floats_per_line;
}

// These three have a row for each tile, and a column for each channel.

void transform_input(const Planes<const float>& x, Pair padding, const Box& block,
                     const Matrices& to, float* pixels);

void transform_output_grad(const Planes<const float>& y_grad, const Box& block, const Matrices& to,
                           float* pixels);

/// `bias` may be null.
void restore_output(const Matrices& from, const Box& block, const float* bias,
                    const Planes<float>& y, float* pixels);

// These two have a row for each channel, and a column for each filter.

/// `flipped` rotates each filter by 180 degrees. `buffer` holds `taps` of the matrices.
void transform_weight(const Planes<const float>& weight, bool flipped, const Matrices& to,
                      float* buffer);

/// Writes the gradient to `sums` as [channel, tap, filter], or adds it to them.
void restore_weight_grad(const Matrices& from, bool adds, float* sums);

}  // namespace weft::kernels::cpu::winograd
