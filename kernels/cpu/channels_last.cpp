#include "kernels/cpu/channels_last.hpp"

namespace weft::kernels::cpu {
namespace {

/// Transposes `count` pixels of `planes` planes. Both are at most `lanes`. `place(i)` gives the
/// address for pixel i.
template <class Place>
[[gnu::always_inline]] inline void interleave(const float* from, std::int64_t stride,
                                              std::int64_t next, std::int64_t planes,
                                              std::int64_t count, Place place) {
  Square square;
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i, from = opaque(from + stride)) {
    square[i] = Floats{};
    if (i >= planes) continue;
    __builtin_prefetch(from + next, 0, 2);
    square[i] = count == lanes ? load(from) : load_first(from, count);
  }
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    if (i < count) store(place(i), square[i]);
  }
}

[[gnu::always_inline]] inline void deinterleave(const float* from, std::int64_t step,
                                                std::int64_t planes, std::int64_t count, float* to,
                                                std::int64_t stride, std::int64_t next) {
  Square square;
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i, from += step) square[i] = i < count ? load(from) : Floats{};
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i, to = opaque(to + stride)) {
    if (i >= planes) continue;
    __builtin_prefetch(to + next, 1, 2);
    if (count == lanes) {
      store(to, square[i]);
    } else {
      store_first(to, square[i], count);
    }
  }
}

/// Calls `body(offset in the crop, offset in the buffer, planes, pixels)` for squares that cover
/// the crop. The last square of a row overlaps the one before it, so that it is whole if possible.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_square(const Crop<T> crop, std::int64_t step,
                                                   std::int64_t row_step, const Body& body) {
  const bool joined = crop.row_stride == crop.size[1] && row_step == crop.size[1] * step;
  const std::int64_t rows = joined ? 1 : crop.size[0];
  const std::int64_t length = joined ? area(crop.size) : crop.size[1];
  if (length == 0) return;
  for (std::int64_t c = 0; c < crop.planes; c += lanes) {
    const std::int64_t planes = std::min(lanes, crop.planes - c);
    for (std::int64_t y = 0; y < rows; ++y) {
      const std::int64_t in_crop = (c * crop.plane_stride) + (y * crop.row_stride);
      const std::int64_t in_buffer = c + (y * row_step);
      if (length < lanes) {
        body(in_crop, in_buffer, planes, length);
        continue;
      }
      for (std::int64_t i = 0; i < length; i += lanes) {
        const std::int64_t x = std::min(i, length - lanes);
        if (planes == lanes) {
          body(in_crop + x, in_buffer + (x * step), lanes, lanes);
        } else {
          body(in_crop + x, in_buffer + (x * step), planes, lanes);
        }
      }
    }
  }
}

}  // namespace

[[gnu::flatten]] void to_channels_last(const Crop<const float>& from, float* to, std::int64_t step,
                                       std::int64_t row_step) {
  for_each_square(from, step, row_step,
                  [=](std::int64_t in, std::int64_t out, std::int64_t planes, std::int64_t count) {
                    interleave(from.data + in, from.plane_stride, from.next, planes, count,
                               [=](int i) { return to + out + (i * step); });
                  });
}

[[gnu::flatten]] void to_channels_last(const Crop<const float>& from, float* to,
                                       const std::int32_t* offsets) {
  for_each_square(from, 1, from.size[1],
                  [=](std::int64_t in, std::int64_t, std::int64_t planes, std::int64_t count) {
                    interleave(from.data + in, from.plane_stride, from.next, planes, count,
                               [=](int i) { return to + offsets[in + i]; });
                  });
}

[[gnu::flatten]] void from_channels_last(const float* from, std::int64_t step,
                                         std::int64_t row_step, const Crop<float>& to) {
  for_each_square(to, step, row_step,
                  [=](std::int64_t out, std::int64_t in, std::int64_t planes, std::int64_t count) {
                    deinterleave(from + in, step, planes, count, to.data + out, to.plane_stride,
                                 to.next);
                  });
}

}  // namespace weft::kernels::cpu
