#include "kernels/cpu/batch_layout.hpp"

#include "kernels/cpu/parallel.hpp"

namespace weft::kernels::cpu {
namespace {

/// Steps through the vectors of a Lanes buffer in the order of an image's elements: by channel, row
/// and column.
class Cursor {
 public:
  Cursor(const Lanes& all, Pair size) : data_(all.data) {
    const auto [grid, strides] =
        merge_dimensions<1>({2, {size[0], size[1]}}, {Extents{all.row_step, all.column_step}});
    rows_ = rows_left_ = grid.rank == 2 ? grid.sizes[0] : 1;
    columns_ = columns_left_ = grid.sizes[grid.rank - 1];
    column_step_ = strides[0][grid.rank - 1];
    row_jump_ = strides[0][0] - (columns_ * column_step_);
    channel_jump_ = all.channel_step - (rows_ * strides[0][0]);
  }

  float* next() {
    float* const now = data_ + offset_;
    offset_ += column_step_;
    if (--columns_left_ == 0) [[unlikely]] {
      columns_left_ = columns_;
      offset_ += row_jump_;
      if (--rows_left_ == 0) {
        rows_left_ = rows_;
        offset_ += channel_jump_;
      }
    }
    return now;
  }

 private:
  float* data_;
  std::int64_t offset_ = 0;
  std::int64_t rows_, rows_left_, columns_, columns_left_;
  std::int64_t column_step_, row_jump_, channel_jump_;
};

/// Calls `body(pointer into the first item, count)` for each contiguous run of at most `lanes`
/// elements, in order.
template <class T, class Body>
void for_each_run(const Planes<T>& planes, const Body& body) {
  const bool joined = planes.channel_stride == area(planes.size);
  const std::int64_t length = area(planes.size) * (joined ? planes.channels : 1);
  const std::int64_t count = joined ? 1 : planes.channels;
  const std::int64_t stride = planes.channel_stride;
  T* const data = planes.data;
  for (std::int64_t channel = 0; channel < count; ++channel) {
    for (std::int64_t i = 0; i < length; i += lanes) {
      body(data + (channel * stride) + i, std::min(lanes, length - i));
    }
  }
}

/// Transposes `count` neighbouring elements of each item, into a vector for each element. It
/// prefetches the elements `ahead` of them, since the processor cannot follow so many short runs.
[[gnu::always_inline]] inline void load_transposed(const Planes<const float>& from,
                                                   const float* run, std::int64_t count,
                                                   std::int64_t ahead, Square& square) {
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    square[i] = Floats{};
    if (i >= from.items) continue;
    const float* const item = run + (i * from.item_stride);
    __builtin_prefetch(item + ahead, 0, 2);
    square[i] = load_first(item, count);
  }
  transpose(square);
}

/// to_lanes() for a layout in which a pixel's channels lie together. It takes one cache line of
/// pixels through all the channels, so that its stores are consecutive.
void to_lanes_by_pixel(const Planes<const float> from, const Lanes to) {
  const std::int64_t pixels = area(from.size);
  Cursor cursor(to, from.size);
  for (std::int64_t first = 0; first < pixels; first += floats_per_line) {
    const std::int64_t length = std::min(floats_per_line, pixels - first);
    std::array<float*, floats_per_line> out{};
    for (std::int64_t i = 0; i < length; ++i) out[i] = cursor.next();
    for (std::int64_t c = 0; c < from.channels; ++c) {
      for (std::int64_t at = 0; at < length; at += lanes) {
        const std::int64_t count = std::min(lanes, length - at);
        Square square;
        load_transposed(from, from.data + (c * from.channel_stride) + first + at, count,
                        floats_per_line, square);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          if (i < count) store(out[at + i] + (c * to.channel_step), square[i]);
        }
      }
    }
  }
}

}  // namespace

void to_lanes(const Planes<const float>& from, const Lanes& to) {
  const std::int64_t items = from.items;
  const std::int64_t stride = from.item_stride;
  if (stride == 1 && area(from.size) == 1) {
    for (std::int64_t c = 0; c < from.channels; ++c) {
      store(to.data + (c * to.channel_step),
            load_first(from.data + (c * from.channel_stride), items));
    }
    return;
  }
  // Stores that are far apart are slow if each fills only part of a cache line.
  if (lanes < floats_per_line && area(from.size) >= 4 * floats_per_line &&
      to.channel_step >= lanes && to.column_step >= 16 * to.channel_step) {
    to_lanes_by_pixel(from, to);
    return;
  }
  Cursor cursor(to, from.size);
  for_each_run(from, [&](const float* run, std::int64_t count) {
    Square square;
    load_transposed(from, run, count, 4 * floats_per_line, square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (i < count) store(cursor.next(), square[i]);
    }
  });
}

void from_lanes(const Lanes& from, const Planes<float>& to) {
  const std::int64_t items = to.items;
  const std::int64_t stride = to.item_stride;
  if (stride == 1 && area(to.size) == 1) {
    for (std::int64_t c = 0; c < to.channels; ++c) {
      store_first(to.data + (c * to.channel_stride), load(from.data + (c * from.channel_step)),
                  items);
    }
    return;
  }
  Cursor cursor(from, to.size);
  for_each_run(to, [&](float* run, std::int64_t count) {
    Square square;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = i < count ? load(cursor.next()) : Floats{};
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (i < items) store_first(run + (i * stride), square[i], count);
    }
  });
}

}  // namespace weft::kernels::cpu
