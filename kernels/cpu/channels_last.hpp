#pragma once

// Copies a piece of a few channels to a buffer in which each pixel's channels lie together, and
// back. A SIMD vector then holds one pixel of several channels, whatever the size of the image.

#include "kernels/cpu/batch_layout.hpp"

namespace weft::kernels::cpu {

/// A rectangle of pixels in each of several planes.
template <class T>
struct Crop {
  T* data;  ///< The first pixel in the first plane.
  std::int64_t planes;
  std::int64_t plane_stride;
  Pair size;
  std::int64_t row_stride = size[1];
  /// How far away the pixels of the next call lie. They are prefetched.
  std::int64_t next = planes * plane_stride;
};

/// The pixels of one item that lie in `rows` and `columns`.
template <class T>
Crop<T> crop_of(const Planes<T>& all, std::int64_t item, Range rows, Range columns) {
  return {all.data + (item * all.item_stride) + (rows.begin * all.size[1]) + columns.begin,
          all.channels,
          all.channel_stride,
          {rows.size(), columns.size()},
          all.size[1]};
}

/// Writes pixel (y, x) of plane c to `to[y * row_step + x * step + c]`. The planes are padded with
/// zeros to whole vectors.
void to_channels_last(const Crop<const float>& from, float* to, std::int64_t step,
                      std::int64_t row_step);

/// For at most `lanes` planes of whole rows: writes pixel i of plane c to `to[offsets[i] + c]`.
void to_channels_last(const Crop<const float>& from, float* to, const std::int32_t* offsets);

/// The inverse of the first to_channels_last(). Reads whole vectors.
void from_channels_last(const float* from, std::int64_t step, std::int64_t row_step,
                        const Crop<float>& to);

}  // namespace weft::kernels::cpu
