#pragma once

// Index arithmetic that every back end needs: strided grids, and sliding windows. A "tap" is one
// position within a window, which for a convolution is one element of its filter.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/kernel.hpp"

namespace weft::kernels {

/// A grid, and the strides of N operands over it.
template <std::size_t N>
struct Layout {
  Grid grid;
  std::array<Extents, N> strides{};
};

/// Returns a layout that visits the same elements in the same order, over as few dimensions as
/// possible, and at least one.
template <std::size_t N>
constexpr Layout<N> merge_dimensions(const Grid& grid, const std::array<Extents, N>& strides) {
  Layout<N> merged;
  int& rank = merged.grid.rank;
  for (int d = 0; d < grid.rank; ++d) {
    const std::int64_t size = grid.sizes[d];
    if (size == 1) continue;
    bool continues = rank > 0;
    for (std::size_t n = 0; n < N && continues; ++n) {
      continues = merged.strides[n][rank - 1] == strides[n][d] * size;
    }
    if (!continues) merged.grid.sizes[rank++] = 1;
    merged.grid.sizes[rank - 1] *= size;
    for (std::size_t n = 0; n < N; ++n) merged.strides[n][rank - 1] = strides[n][d];
  }
  if (rank == 0) merged.grid.sizes[rank++] = 1;
  return merged;
}

/// The integers from `begin` up to `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
};

/// Those i of `range` for which `origin + i * step` lies in [0, size). `step` is positive.
constexpr Range clip(Range range, std::int64_t origin, std::int64_t step, std::int64_t size) {
  // Most windows lie wholly inside, and division is slow.
  if (origin + (range.begin * step) < 0) range.begin = ((-origin - 1) / step) + 1;
  if (origin + ((range.end - 1) * step) >= size) {
    range.end = origin < size ? ((size - origin - 1) / step) + 1 : 0;
  }
  range.end = std::max(range.begin, range.end);
  return range;
}

/// Along dimension `d`, the input position that tap `tap` of output `out` reads.
constexpr std::int64_t input_position(const Window& window, std::size_t d, std::int64_t out,
                                      std::int64_t tap) {
  return (out * window.stride[d]) - window.padding[d] + (tap * window.dilation[d]);
}

/// Along dimension `d`, the taps of output `out` that lie in the image and not in the padding.
constexpr Range taps_inside(const Window& window, std::size_t d, std::int64_t out) {
  return clip({0, window.kernel[d]}, input_position(window, d, out, 0), window.dilation[d],
              window.in[d]);
}

/// Along dimension `d`, the part of `outputs` whose tap `tap` lies in the image and not in the
/// padding.
constexpr Range outputs_inside(const Window& window, std::size_t d, Range outputs,
                               std::int64_t tap) {
  return clip(outputs, input_position(window, d, 0, tap), window.stride[d], window.in[d]);
}

constexpr std::int64_t area(const Pair& sides) {
  return sides[0] * sides[1];
}

constexpr Pair padded_size(const Window& window) {
  return {window.in[0] + (2 * window.padding[0]), window.in[1] + (2 * window.padding[1])};
}

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// Part `i` of [0, size) cut into `parts` that differ by at most 1.
constexpr Range part_of(std::int64_t size, std::int64_t parts, std::int64_t i) {
  const std::int64_t begin = (size / parts * i) + std::min(i, size % parts);
  return {begin, begin + (size / parts) + (i < size % parts ? 1 : 0)};
}

}  // namespace weft::kernels
