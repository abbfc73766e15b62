// Convolution as im2col and a matrix product, one cache-sized tile at a time.
//
// Within a group, outputs[filter, position] = weight[filter, term] patches[term, position]. A term
// is an input channel and a tap of the window; a position is an image and a pixel of its output.
// All three are cut into pieces, so that fixed scratch space serves any geometry.

#include <algorithm>

#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{288} * 1024;
constexpr std::int64_t most_rows = 512;  // The most terms or filters in a buffer.
constexpr std::int64_t most_positions = 1024;

/// Calls `body(Range)` for each piece of [0, size).
template <class Body>
void for_each_piece(std::int64_t size, std::int64_t piece, const Body& body) {
  for (std::int64_t i = 0; i < size; i += piece) body(Range{i, std::min(size, i + piece)});
}

/// A tile of one group's output: ranges of images, rows and columns. Its positions are contiguous
/// in each image, since a tile with several rows spans their whole width.
struct ColumnTile {
  std::int64_t group;
  Range images;
  Range rows;
  Range columns;

  std::int64_t pixels() const { return rows.size() * columns.size(); }
  std::int64_t positions() const { return images.size() * pixels(); }
};

template <class T>
class Convolver {
 public:
  Convolver(const Convolution& conv, Host& host)
      : conv_(conv),
        window_(conv.window),
        channels_(conv.in_channels / conv.groups),
        filters_(conv.out_channels / conv.groups),
        terms_(channels_ * area(window_.kernel)),
        host_(host),
        patches_(reinterpret_cast<T*>(
            host.scratch((2 * buffer_bytes) + (host.threads() * product_scratch_bytes)))),
        outputs_(patches_ + (buffer_bytes / sizeof(T))),
        scratch_(reinterpret_cast<std::byte*>(patches_) + (2 * buffer_bytes)) {}

  void forward(const T* x, const T* weight, const T* bias, T* y) {
    for_each_tile([&](const ColumnTile& tile) {
      for_each_piece(filters_, most_rows, [&](Range filters) {
        if (terms_ == 0) std::fill_n(outputs_, filters.size() * tile.positions(), T{0});
        for_each_piece(terms_, most_rows, [&](Range terms) {
          unfold(x, tile, terms);
          multiply<T>(
              {filters.size(), tile.positions(), terms.size(),
               weights(weight, tile, filters, terms), patches(tile).read_only(), outputs(tile),
               terms.begin == 0 ? Matrix<const T>{} : outputs(tile).read_only()},
              host_, scratch_);
        });
        store_outputs(y, bias, tile, filters);
      });
    });
  }

  void input_grad(const T* y_grad, const T* weight, T* x_grad) {
    std::fill_n(x_grad, conv_.batch * conv_.in_channels * area(window_.in), T{0});
    if (filters_ == 0) return;
    for_each_tile([&](const ColumnTile& tile) {
      for_each_piece(filters_, most_rows, [&](Range filters) {
        load_outputs(y_grad, tile, filters);
        for_each_piece(terms_, most_rows, [&](Range terms) {
          multiply<T>({terms.size(), tile.positions(), filters.size(),
                       weights(weight, tile, filters, terms).transposed(),
                       outputs(tile).read_only(), patches(tile)},
                      host_, scratch_);
          fold(x_grad, tile, terms);
        });
      });
    });
  }

  void weight_grad(const T* y_grad, const T* x, T* weight_grad) {
    std::fill_n(weight_grad, conv_.out_channels * terms_, T{0});
    for_each_tile([&](const ColumnTile& tile) {
      for_each_piece(filters_, most_rows, [&](Range filters) {
        load_outputs(y_grad, tile, filters);
        for_each_piece(terms_, most_rows, [&](Range terms) {
          unfold(x, tile, terms);
          const Matrix<T> sums = weights(weight_grad, tile, filters, terms);
          multiply<T>({filters.size(), terms.size(), tile.positions(), outputs(tile).read_only(),
                       patches(tile).read_only().transposed(), sums, sums.read_only()},
                      host_, scratch_);
        });
      });
    });
  }

 private:
  template <class Body>
  void for_each_tile(const Body& body) const {
    const auto [height, width] = window_.out;
    if (conv_.batch == 0 || height == 0 || width == 0) return;
    const std::int64_t buffer_rows = std::min(std::max(terms_, filters_), most_rows);
    const std::int64_t room =
        std::min(std::int64_t{buffer_bytes / sizeof(T)} / buffer_rows, most_positions);
    const std::int64_t tile_rows = std::max<std::int64_t>(room / width, 1);
    const std::int64_t tile_images = std::max<std::int64_t>(tile_rows / height, 1);
    for (std::int64_t group = 0; group < conv_.groups; ++group) {
      for_each_piece(conv_.batch, tile_images, [&](Range images) {
        for_each_piece(window_.out[0], tile_rows, [&](Range rows) {
          for_each_piece(window_.out[1], room,
                         [&](Range columns) { body(ColumnTile{group, images, rows, columns}); });
        });
      });
    }
  }

  Matrix<T> patches(const ColumnTile& tile) const { return {patches_, tile.positions()}; }
  Matrix<T> outputs(const ColumnTile& tile) const { return {outputs_, tile.positions()}; }

  template <class U>
  Matrix<U> weights(U* weight, const ColumnTile& tile, Range filters, Range terms) const {
    return Matrix<U>{weight, terms_}.from((tile.group * filters_) + filters.begin, terms.begin);
  }

  /// Calls `body(blocks of the patch matrix, the matching blocks of x, Blocks)`, with one block for
  /// each channel, and skips the padding. Taps are the outer loop, so the bounds are clipped once
  /// for all channels.
  template <class U, class Body>
  void for_each_block(U* x, const ColumnTile& tile, Range terms, const Body& body) const {
    const Window& w = window_;
    const std::int64_t taps = area(w.kernel);
    const Matrix<T> all = patches(tile);
    for (std::int64_t first = 0; first < std::min(terms.size(), taps); ++first) {
      const std::int64_t tap = (terms.begin + first) % taps;
      const std::int64_t tap_row = tap / w.kernel[1];
      const std::int64_t tap_column = tap % w.kernel[1];
      const Range rows = outputs_inside(w, 0, tile.rows, tap_row);
      const Range columns = outputs_inside(w, 1, tile.columns, tap_column);
      if (rows.size() == 0 || columns.size() == 0) continue;

      const std::int64_t plane = area(w.in);
      const std::int64_t channel = (tile.group * channels_) + ((terms.begin + first) / taps);
      const std::int64_t pixel = (input_position(w, 0, rows.begin, tap_row) * w.in[1]) +
                                 input_position(w, 1, columns.begin, tap_column);
      const std::int64_t position = ((rows.begin - tile.rows.begin) * tile.columns.size()) +
                                    (columns.begin - tile.columns.begin);
      // A stride past the image's edge is never taken, and might overflow.
      const std::int64_t row_stride = std::min(w.stride[0], w.in[0]) * w.in[1];
      const Blocks blocks{.rows = rows.size(),
                          .columns = columns.size(),
                          .count = ((terms.size() - first - 1) / taps) + 1};
      for (std::int64_t n = 0; n < tile.images.size(); ++n) {
        const std::int64_t image = (tile.images.begin + n) * conv_.in_channels;
        const Matrix<T> patch{&all(first, (n * tile.pixels()) + position), tile.columns.size(), 1,
                              taps * all.row_stride};
        const Matrix<U> shown{x + ((image + channel) * plane) + pixel, row_stride, w.stride[1],
                              plane};
        body(patch, shown, blocks);
      }
    }
  }

  /// im2col
  void unfold(const T* x, const ColumnTile& tile, Range terms) {
    if (window_.padding != Pair{0, 0}) std::fill_n(patches_, terms.size() * tile.positions(), T{0});
    for_each_block(x, tile, terms, [](auto patch, auto image, const Blocks& blocks) {
      move_blocks<Write::assign>(patch, image, blocks);
    });
  }

  /// col2im
  void fold(T* x_grad, const ColumnTile& tile, Range terms) {
    for_each_block(x_grad, tile, terms, [](auto patch, auto image, const Blocks& blocks) {
      move_blocks<Write::add>(image, patch.read_only(), blocks);
    });
  }

  /// Calls `body(run of outputs, its offset in y, its channel)` for each image and filter.
  template <class Body>
  void for_each_output_run(const ColumnTile& tile, Range filters, const Body& body) const {
    const std::int64_t pixel = (tile.rows.begin * window_.out[1]) + tile.columns.begin;
    for (std::int64_t n = 0; n < tile.images.size(); ++n) {
      for (std::int64_t f = 0; f < filters.size(); ++f) {
        const std::int64_t channel = (tile.group * filters_) + filters.begin + f;
        const std::int64_t plane = ((tile.images.begin + n) * conv_.out_channels) + channel;
        body(&outputs(tile)(f, n * tile.pixels()), (plane * area(window_.out)) + pixel, channel);
      }
    }
  }

  void store_outputs(T* y, const T* bias, const ColumnTile& tile, Range filters) const {
    const std::int64_t pixels = tile.pixels();
    for_each_output_run(tile, filters, [&](const T* run, std::int64_t at, std::int64_t channel) {
      const T shift = bias != nullptr ? bias[channel] : 0;
      for (std::int64_t i = 0; i < pixels; ++i) y[at + i] = run[i] + shift;
    });
  }

  void load_outputs(const T* y, const ColumnTile& tile, Range filters) {
    for_each_output_run(tile, filters, [&](T* run, std::int64_t at, std::int64_t) {
      std::copy_n(y + at, tile.pixels(), run);
    });
  }

  Convolution conv_;
  Window window_;
  std::int64_t channels_;  // These three count within one group.
  std::int64_t filters_;
  std::int64_t terms_;
  Host& host_;
  T* patches_;
  T* outputs_;
  std::byte* scratch_;  ///< For the products.
};

}  // namespace

void by_im2col(const Conv2d& kernel, Host& host) {
  with_floating(kernel.conv.dtype, [&]<class T>() {
    Convolver<T>(kernel.conv, host)
        .forward(static_cast<const T*>(kernel.x), static_cast<const T*>(kernel.weight),
                 static_cast<const T*>(kernel.bias), static_cast<T*>(kernel.y));
  });
}

void by_im2col(const Conv2dInputGrad& kernel, Host& host) {
  with_floating(kernel.conv.dtype, [&]<class T>() {
    Convolver<T>(kernel.conv, host)
        .input_grad(static_cast<const T*>(kernel.y_grad), static_cast<const T*>(kernel.weight),
                    static_cast<T*>(kernel.x_grad));
  });
}

void by_im2col(const Conv2dWeightGrad& kernel, Host& host) {
  with_floating(kernel.conv.dtype, [&]<class T>() {
    Convolver<T>(kernel.conv, host)
        .weight_grad(static_cast<const T*>(kernel.y_grad), static_cast<const T*>(kernel.x),
                     static_cast<T*>(kernel.weight_grad));
  });
}

}  // namespace weft::kernels::cpu
