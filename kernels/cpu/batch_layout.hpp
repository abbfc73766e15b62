#pragma once

// Transposes a batch so that each SIMD vector holds the same pixel of several images, and back. One
// vector operation then works on all those images at once, and the vectors are full however small
// the images are.

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {

/// A view of a tensor [items, channels, height, width], in which each height x width plane is
/// dense. An item is an image of a batch, or a filter of a weight.
template <class T>
struct Planes {
  T* data;
  std::int64_t items;
  std::int64_t channels;
  Pair size;
  std::int64_t item_stride = channels * area(size);
  std::int64_t channel_stride = area(size);

  /// `count` items from `first` on, or as many as there are.
  Planes some_items(std::int64_t first, std::int64_t count) const {
    Planes part = *this;
    part.data += first * item_stride;
    part.items = std::min(count, items - first);
    return part;
  }

  Planes some_channels(std::int64_t first, std::int64_t count) const {
    return transposed().some_items(first, count).transposed();
  }

  /// With items and channels exchanged.
  Planes transposed() const { return {data, channels, items, size, channel_stride, item_stride}; }
};

/// The transposed layout: one vector for each channel and pixel, with one item in each lane. Steps
/// count floats.
struct Lanes {
  float* data;
  std::int64_t channel_step;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// Transposes at most `lanes` items into vectors. Writes whole vectors, with zeros in the lanes
/// after the last item. Vectors that overlap are written in order.
void to_lanes(const Planes<const float>& from, const Lanes& to);

/// The inverse of to_lanes(), for at most `lanes` items. Reads whole vectors.
void from_lanes(const Lanes& from, const Planes<float>& to);

/// The rough cost in cycles of to_lanes() or from_lanes() on this many elements.
constexpr std::int64_t transpose_cycles(std::int64_t elements) {
  return elements / 2;
}

}  // namespace weft::kernels::cpu
