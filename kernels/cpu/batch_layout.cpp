#include "kernels/cpu/batch_layout.hpp"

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
  Cursor cursor(to, from.size);
  for_each_run(from, [&](const float* run, std::int64_t count) {
    Square square;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      square[i] = i < items ? load_first(run + (i * stride), count) : Floats{};
    }
    transpose(square);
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
