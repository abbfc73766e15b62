#pragma once

// Turning images so that a vector holds the same pixel of several, and back. Whatever is done to
// one image is then done to all at once, and fills the vectors however small the images are.

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {

/// [items, channels, height, width], of which each plane is dense.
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

/// Where the vector for each channel and pixel lies. Steps count floats.
struct Lanes {
  float* data;
  std::int64_t channel_step;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// For at most `lanes` items. Writes whole vectors, in order, with zeros after the last item.
void to_lanes(const Planes<const float>& from, const Lanes& to);

/// For at most `lanes` items. Reads whole vectors.
void from_lanes(const Lanes& from, const Planes<float>& to);

/// What either costs, in cycles, for so many elements.
constexpr std::int64_t turning_cycles(std::int64_t elements) {
  return elements / 2;
}

}  // namespace weft::kernels::cpu
