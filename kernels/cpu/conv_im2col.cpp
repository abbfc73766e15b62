// Convolution as im2col and a matrix product, one cache-sized tile at a time.
//
// Within a group, outputs[filter, position] = weight[filter, term] patches[term, position]. A term
// is an input channel and a tap of the window; a position is an image and a pixel of its output.
// All three are cut into pieces, so that fixed scratch space serves any geometry. A tile is a Box
// of positions. If it lies in one image, the product uses its outputs in place, and for a 1 x 1
// filter its inputs too.

#include <algorithm>

#include "kernels/cpu/conv.hpp"
#include "kernels/cpu/conv_tasks.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr std::int64_t buffer_bytes = std::int64_t{384} * 1024;
constexpr std::int64_t most_rows = 512;  // The most terms or filters in a buffer.
constexpr std::int64_t most_positions = 1024;
/// Images with fewer output pixels share a tile.
constexpr std::int64_t many_pixels = 128;
/// The most elements in all the partial sums of a weight's gradient.
constexpr std::int64_t most_partial_elements = std::int64_t{1} << 19;

/// Calls `body(Range)` for pieces of `all` of similar sizes, of at most `most` each.
template <class Body>
void for_each_piece(Range all, std::int64_t most, const Body& body) {
  const std::int64_t pieces = divide_up(all.size(), most);
  for (std::int64_t i = 0; i < pieces; ++i) {
    const Range piece = part_of(all.size(), pieces, i);
    body(Range{all.begin + piece.begin, all.begin + piece.end});
  }
}

bool is_pointwise(const Window& w) {
  return w.kernel == Pair{1, 1} && w.stride == Pair{1, 1} && w.padding == Pair{0, 0};
}

/// A pointwise convolution can see its images in any shape. Rows of whole vectors suit the product.
Window reshaped(Window w) {
  if (!is_pointwise(w)) return w;
  const std::int64_t width = std::gcd(area(w.in), 4 * lanes);
  w.in = w.out = width >= lanes ? Pair{area(w.in) / width, width} : Pair{1, area(w.in)};
  return w;
}

/// A convolution in which no tensor is empty, but perhaps the images of x.
template <class T>
class Convolver {
 public:
  Convolver(const Convolution& conv, Host& host)
      : conv_(conv),
        window_(reshaped(conv.window)),
        channels_(conv.in_channels / conv.groups),
        filters_(conv.out_channels / conv.groups),
        taps_(area(window_.kernel)),
        terms_(channels_ * taps_),
        tiles_(conv.batch, window_.out, tile_positions()),
        host_(host) {}

  /// `weight` has a block for each group.
  void forward(const T* x, Matrix<const T> weight, const T* bias, T* y) const {
    const std::int64_t tasks = conv_.groups * tiles_.count();
    for_each_task(
        buffers(0), tasks, filters_, [&](std::int64_t task, Range own, const Space& space) {
          const Tile tile = tile_at(task / tiles_.count(), task % tiles_.count());
          for_each_piece(own, tile.is_alone() ? own.size() : most_rows, [&](Range filters) {
            const Matrix<T> in_y = outputs_in(y, tile, filters);
            const Matrix<T> sums = tile.is_alone() ? in_y : buffer(space.outputs, tile);
            for_each_terms({0, channels_}, [&](Range terms) {
              space.multiply({filters.size(), tile.is_alone() ? tile.cells() : sums.row_stride,
                              terms.size(), block(weight, tile, filters, terms),
                              patches(x, tile, terms, space), sums,
                              terms.begin == 0 ? Matrix<const T>{} : sums.read_only()});
            });
            if (bias != nullptr)
              add_bias(bias + (tile.group * filters_) + filters.begin, sums, filters, tile);
            if (!tile.is_alone()) copy_outputs(in_y, sums.read_only(), tile, filters);
          });
        });
  }

  /// Windows may overlap, so a task has whole planes of `x_grad`.
  void input_grad(const T* y_grad, Matrix<const T> weight, T* x_grad) const {
    const std::int64_t batches = tiles_.count() / tiles_.per_image();
    const auto body = [&](std::int64_t task, Range channels, const Space& space) {
      std::int64_t cleared = 0;
      for (std::int64_t i = 0; i < tiles_.per_image(); ++i) {
        const Tile tile = tile_at(task / batches, (task % batches * tiles_.per_image()) + i);
        cleared = clear_rows(x_grad, tile, channels, cleared);
        const Matrix<T> sums = buffer(space.patches, tile);
        for_each_terms(channels, [&](Range terms) {
          for_each_piece({0, filters_}, most_rows, [&](Range filters) {
            space.multiply({terms.size(), tile.is_alone() ? tile.cells() : sums.row_stride,
                            filters.size(), block(weight, tile, filters, terms).transposed(),
                            outputs(y_grad, tile, filters, space), sums,
                            filters.begin == 0 ? Matrix<const T>{} : sums.read_only()});
          });
          for_each_block(x_grad, tile, terms, sums, [](auto patch, auto image, Blocks blocks) {
            move_blocks<Write::add>(image, patch.read_only(), blocks);  // col2im
          });
        });
      }
    };
    for_each_task(buffers(0), conv_.groups * batches, channels_, body);
  }

  void weight_grad(const T* y_grad, const T* x, T* result) const {
    const std::int64_t size = conv_.out_channels * terms_;
    const std::int64_t parts = std::min({tiles_.count(), divide_up(most_partial_sums, conv_.groups),
                                         1 + (most_partial_elements / size)});
    // The product transposes its right side, and needs whole vectors of it. So it may be faster to
    // compute the gradient's transpose.
    const auto cycles = [&](std::int64_t left, std::int64_t right) {
      return tiles_.cells() * divide_up(right, lanes) * (std::max<std::int64_t>(left, 8) + 8) / 2;
    };
    const bool swaps =
        size <= most_partial_elements && cycles(terms_, filters_) + size < cycles(filters_, terms_);
    const Buffers all = buffers((swaps ? parts : parts - 1) * size);
    T* const first = swaps ? all.shared() + ((parts - 1) * size) : result;
    const auto body = [&](std::int64_t task, Range own, const Space& space) {
      const std::int64_t part = task % parts;
      const Matrix<T> grad{part == 0 ? first : all.shared() + ((part - 1) * size),
                           swaps ? 1 : terms_, swaps ? filters_ : 1, filters_ * terms_};
      const Range tiles = part_of(tiles_.count(), parts, part);
      for (std::int64_t i = tiles.begin; i < tiles.end; ++i) {
        const Tile tile = tile_at(task / parts, i);
        for_each_piece(own, most_rows, [&](Range filters) {
          const Matrix<const T> grads = outputs(y_grad, tile, filters, space);
          for_each_terms({0, channels_}, [&](Range terms) {
            const Matrix<const T> inputs = patches(x, tile, terms, space);
            const Matrix<T> sums = block(grad, tile, filters, terms);
            Product<T> product{filters.size(), terms.size(),        tile.cells(),
                               grads,          inputs.transposed(), sums};
            if (swaps) {
              product = {product.n, product.m,          product.k,
                         inputs,    grads.transposed(), sums.transposed()};
            }
            if (i > tiles.begin) product.start = product.c.read_only();
            space.multiply(product);
          });
        });
      }
    };
    for_each_task(all, conv_.groups * parts, filters_, body);
    add_parts(first, all.shared(), parts - 1, size, host_);
    if (!swaps) return;
    move_blocks<Write::assign, T>({result, terms_, 1, filters_ * terms_},
                                  {first, 1, filters_, filters_ * terms_},
                                  {filters_, terms_, conv_.groups});
  }

 private:
  struct Tile : Box {
    std::int64_t group;

    /// Whether the tile lies in one image.
    bool is_alone() const { return images.size() == 1; }
  };

  /// A thread's scratch space.
  struct Space {
    T* patches;
    T* outputs;
    T* packed;

    void multiply(const Product<T>& product) const {
      SerialHost alone;
      cpu::multiply(product, alone, reinterpret_cast<std::byte*>(packed));
    }
  };
  using Buffers = ThreadBuffers<3, T>;

  std::int64_t tile_positions() const {
    const std::int64_t rows = std::min(std::max(terms_, filters_), most_rows);
    const std::int64_t room =
        std::min(buffer_bytes / std::int64_t{sizeof(T)} / rows, most_positions);
    const std::int64_t pixels = area(window_.out);
    return pixels >= many_pixels ? std::min(room, pixels) : room;
  }

  Tile tile_at(std::int64_t group, std::int64_t index) const { return {tiles_[index], group}; }

  Buffers buffers(std::int64_t shared) const {
    const std::int64_t width = whole_vectors(tiles_[0].cells());
    return {host_,
            shared,
            {std::min(terms_, most_rows) * width, std::min(filters_, most_rows) * width,
             product_scratch_bytes / sizeof(T)}};
  }

  /// Calls `body(task, some rows, Space)` in parallel. It cuts the rows of the result as the
  /// threads need.
  template <class Body>
  void for_each_task(const Buffers& all, std::int64_t tasks, std::int64_t rows,
                     const Body& body) const {
    const std::int64_t pieces = pieces_per_task(tasks, divide_up(rows, floats_per_line), host_);
    const std::int64_t cycles =
        tiles_.cells() * conv_.groups * (filters_ + 8) * (terms_ + 8) / (2 * lanes);
    parallel_for(host_, tasks * pieces, cycles, [&](Range own, int thread) {
      const auto [patches, outputs, packed] = all.of(thread);
      for (std::int64_t i = own.begin; i < own.end; ++i)
        body(i / pieces, part_of(rows, pieces, i % pieces), Space{patches, outputs, packed});
    });
  }

  /// Calls `body(Range)` for pieces of the terms of some channels. Each has whole channels, or lies
  /// within one.
  template <class Body>
  void for_each_terms(Range channels, const Body& body) const {
    for_each_piece(channels, std::max<std::int64_t>(most_rows / taps_, 1), [&](Range some) {
      for_each_piece({some.begin * taps_, some.end * taps_}, most_rows, body);
    });
  }

  template <class U>
  static Matrix<U> block(Matrix<U> weight, const Tile& tile, Range filters, Range terms) {
    weight.data += tile.group * weight.block_stride;
    return weight.from(filters.begin, terms.begin);
  }

  /// A matrix with a column for each position, and a block for each image. Its rows are padded to
  /// whole vectors.
  static Matrix<T> buffer(T* data, const Tile& tile) {
    return {data, whole_vectors(tile.cells()), 1, tile.per_image()};
  }

  /// Zeroes the padding of a buffer(), where stale values might be slow to multiply.
  static void clear_padding(Matrix<T> matrix, std::int64_t rows, const Tile& tile) {
    if (matrix.row_stride == tile.cells()) return;
    for (std::int64_t i = 0; i < rows; ++i)
      std::fill_n(&matrix(i, matrix.row_stride - lanes), lanes, T{0});
  }

  /// The tile in the planes from `first` on of a tensor whose planes are shaped like the output's.
  template <class U>
  Matrix<U> in_place(U* data, std::int64_t channels, std::int64_t first, const Tile& tile) const {
    const std::int64_t plane = area(window_.out);
    const std::int64_t pixel = (tile.rows.begin * window_.out[1]) + tile.columns.begin;
    return {data + (((tile.images.begin * channels) + first) * plane) + pixel, plane, 1,
            channels * plane};
  }

  template <class U>
  Matrix<U> outputs_in(U* y, const Tile& tile, Range filters) const {
    return in_place(y, conv_.out_channels, (tile.group * filters_) + filters.begin, tile);
  }

  static void copy_outputs(Matrix<T> to, Matrix<const T> from, const Tile& tile, Range rows) {
    move_blocks<Write::assign>(to, from, {rows.size(), tile.per_image(), tile.images.size()});
  }

  /// The tile of `y` as one matrix, copied if it must be.
  Matrix<const T> outputs(const T* y, const Tile& tile, Range filters, const Space& space) const {
    if (tile.is_alone()) return outputs_in(y, tile, filters);
    const Matrix<T> copy = buffer(space.outputs, tile);
    clear_padding(copy, filters.size(), tile);
    copy_outputs(copy, outputs_in(y, tile, filters), tile, filters);
    return copy.read_only();
  }

  /// im2col
  Matrix<const T> patches(const T* x, const Tile& tile, Range terms, const Space& space) const {
    if (tile.is_alone() && is_pointwise(window_))
      return in_place(x, conv_.in_channels, (tile.group * channels_) + terms.begin, tile);
    const Matrix<T> copy = buffer(space.patches, tile);
    if (window_.padding != Pair{0, 0}) {
      std::fill_n(copy.data, terms.size() * copy.row_stride, T{0});
    } else {
      clear_padding(copy, terms.size(), tile);
    }
    for_each_block(x, tile, terms, copy, [](auto patch, auto image, Blocks blocks) {
      move_blocks<Write::assign>(patch, image, blocks);
    });
    return copy.read_only();
  }

  static void add_bias(const T* bias, Matrix<T> sums, Range filters, const Tile& tile) {
    const std::int64_t positions = tile.cells();
    for (std::int64_t f = 0; f < filters.size(); ++f) {
      T* const row = &sums(f, 0);
      const T shift = bias[f];
      for (std::int64_t i = 0; i < positions; ++i) row[i] += shift;
    }
  }

  /// Zeroes the rows from `first` on that the tile's windows reach, and returns their end. They are
  /// then in the cache when the tile adds to them.
  std::int64_t clear_rows(T* x_grad, const Tile& tile, Range channels, std::int64_t first) const {
    const Window& w = window_;
    const std::int64_t reach = input_position(w, 0, tile.rows.end - 1, w.kernel[0] - 1) + 1;
    const std::int64_t end =
        tile.rows.end == w.out[0] ? w.in[0] : std::clamp(reach, first, w.in[0]);
    for (std::int64_t n = tile.images.begin; n < tile.images.end; ++n) {
      for (std::int64_t c = channels.begin; c < channels.end; ++c) {
        const std::int64_t plane = (n * conv_.in_channels) + (tile.group * channels_) + c;
        std::fill_n(x_grad + (plane * area(w.in)) + (first * w.in[1]), (end - first) * w.in[1],
                    T{0});
      }
    }
    return end;
  }

  /// Calls `body(blocks of the patch matrix, the matching blocks of x, Blocks)`, with one block for
  /// each channel, and skips the padding. Taps are the outer loop, so the bounds are clipped once
  /// for all channels.
  template <class U, class Body>
  void for_each_block(U* x, const Tile& tile, Range terms, Matrix<T> all, const Body& body) const {
    const Window& w = window_;
    for (std::int64_t first = 0; first < std::min(terms.size(), taps_); ++first) {
      const std::int64_t tap = (terms.begin + first) % taps_;
      const std::int64_t tap_row = tap / w.kernel[1];
      const std::int64_t tap_column = tap % w.kernel[1];
      const Range rows = outputs_inside(w, 0, tile.rows, tap_row);
      const Range columns = outputs_inside(w, 1, tile.columns, tap_column);
      if (rows.size() == 0 || columns.size() == 0) continue;

      const std::int64_t plane = area(w.in);
      const std::int64_t channel = (tile.group * channels_) + ((terms.begin + first) / taps_);
      const std::int64_t pixel = (input_position(w, 0, rows.begin, tap_row) * w.in[1]) +
                                 input_position(w, 1, columns.begin, tap_column);
      const std::int64_t position = ((rows.begin - tile.rows.begin) * tile.columns.size()) +
                                    (columns.begin - tile.columns.begin);
      // A stride past the image's edge is never taken, and might overflow.
      const std::int64_t row_stride = std::min(w.stride[0], w.in[0]) * w.in[1];
      const Blocks blocks{.rows = rows.size(),
                          .columns = columns.size(),
                          .count = ((terms.size() - first - 1) / taps_) + 1};
      for (std::int64_t n = 0; n < tile.images.size(); ++n) {
        const std::int64_t image = (tile.images.begin + n) * conv_.in_channels;
        const Matrix<T> patch{&all(first, (n * tile.per_image()) + position), tile.columns.size(),
                              1, taps_ * all.row_stride};
        const Matrix<U> shown{x + ((image + channel) * plane) + pixel, row_stride, w.stride[1],
                              plane};
        body(patch, shown, blocks);
      }
    }
  }

  Convolution conv_;
  Window window_;
  std::int64_t channels_;  // These four count within one group.
  std::int64_t filters_;
  std::int64_t taps_;
  std::int64_t terms_;
  Boxes tiles_;
  Host& host_;
};

/// The weight as [filter, term], with a block for each group.
template <class T>
Matrix<const T> weight_matrix(const Convolution& conv, const void* weight) {
  const std::int64_t terms = conv.in_channels / conv.groups * area(conv.window.kernel);
  return {static_cast<const T*>(weight), terms, 1, conv.out_channels / conv.groups * terms};
}

bool has_products(const Convolution& conv) {
  return conv.batch > 0 && conv.in_channels > 0 && conv.out_channels > 0 &&
         area(conv.window.out) > 0;
}

}  // namespace

void by_im2col(const Conv2d& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  with_floating(conv.dtype, [&]<class T>() {
    const T* const bias = static_cast<const T*>(kernel.bias);
    T* const y = static_cast<T*>(kernel.y);
    if (has_products(conv)) {
      return Convolver<T>(conv, host)
          .forward(static_cast<const T*>(kernel.x), weight_matrix<T>(conv, kernel.weight), bias, y);
    }
    const std::int64_t pixels = area(conv.window.out);
    for (std::int64_t i = 0; i < conv.batch * conv.out_channels; ++i)
      std::fill_n(y + (i * pixels), pixels, bias != nullptr ? bias[i % conv.out_channels] : 0);
  });
}

void by_im2col(const Conv2dInputGrad& kernel, Host& host) {
  Convolution conv = kernel.conv;
  with_floating(conv.dtype, [&]<class T>() {
    const T* const y_grad = static_cast<const T*>(kernel.y_grad);
    const Matrix<const T> weight = weight_matrix<T>(conv, kernel.weight);
    T* const x_grad = static_cast<T*>(kernel.x_grad);
    if (!has_products(conv)) {
      std::fill_n(x_grad, conv.batch * conv.in_channels * area(conv.window.in), T{0});
    } else if (is_pointwise(conv.window)) {
      std::swap(conv.in_channels, conv.out_channels);
      Convolver<T>(conv, host).forward(y_grad, weight.transposed(), nullptr, x_grad);
    } else {
      Convolver<T>(conv, host).input_grad(y_grad, weight, x_grad);
    }
  });
}

void by_im2col(const Conv2dWeightGrad& kernel, Host& host) {
  const Convolution& conv = kernel.conv;
  with_floating(conv.dtype, [&]<class T>() {
    T* const result = static_cast<T*>(kernel.weight_grad);
    if (has_products(conv)) {
      return Convolver<T>(conv, host)
          .weight_grad(static_cast<const T*>(kernel.y_grad), static_cast<const T*>(kernel.x),
                       result);
    }
    std::fill_n(result,
                conv.out_channels * conv.in_channels / conv.groups * area(conv.window.kernel),
                T{0});
  });
}

}  // namespace weft::kernels::cpu
