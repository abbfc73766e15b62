#pragma once

// Views of matrices, and the few operations on them that products, convolution and pooling share.

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/cpu/simd.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
  std::int64_t block_stride = 0;  ///< To the next matrix, where there are several.

  T& operator()(std::int64_t row, std::int64_t column) const {
    return data[(row * row_stride) + (column * column_stride)];
  }

  /// The part that starts at (row, column).
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {&(*this)(row, column), row_stride, column_stride, block_stride};
  }

  Matrix transposed() const { return {data, column_stride, row_stride, block_stride}; }
  Matrix<const T> read_only() const { return {data, row_stride, column_stride, block_stride}; }
};

enum class Write : std::uint8_t { assign, add };

/// The shape and the number of the blocks that move_blocks() copies or adds.
struct Blocks {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t count = 1;
};

/// Moves `Width` elements, of which those on one side lie next to each other. On the other side
/// they lie `Step` apart, which is 1 or 2: in `in` for an assignment, and in `out` for an addition.
template <Write How, int Step, class T, int... I>
[[gnu::always_inline]] inline void move_run(T* out, const T* in,
                                            std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int width = sizeof...(I);
  using Vector [[gnu::vector_size(width * sizeof(T))]] = T;
  const Vector first = load<Vector>(in);
  if constexpr (Step == 1) {
    store(out, How == Write::add ? load<Vector>(out) + first : first);
  } else if constexpr (How == Write::assign) {
    // The second vector starts one element early, so that it ends at the last element.
    store(out, __builtin_shufflevector(first, load<Vector>(in + width - 1),
                                       ((2 * I) + (2 * I >= width ? 1 : 0))...));
  } else {
    const Vector low = load<Vector>(out);
    const Vector high = load<Vector>(out + width - 1);
    const Vector zeros{};
    store(out, low + __builtin_shufflevector(first, zeros, (I % 2 == 0 ? I / 2 : width)...));
    store(out + width - 1,
          high + __builtin_shufflevector(first, zeros, (I % 2 == 1 ? (width + I) / 2 : width)...));
  }
}

/// Moves as many columns as `Width` divides, and leaves the rest to narrower vectors. An assignment
/// instead moves its last vector back to end with the row.
template <Write How, int Step, int Width, class T>
void move_columns(const Matrix<T> to, const Matrix<const T> from, const Blocks blocks) {
  const std::int64_t done = How == Write::assign && blocks.columns >= Width
                                ? blocks.columns
                                : blocks.columns / Width * Width;
  for (std::int64_t n = 0; n < blocks.count && done > 0; ++n) {
    for (std::int64_t i = 0; i < blocks.rows; ++i) {
      T* const out = to.data + (n * to.block_stride) + (i * to.row_stride);
      const T* const in = from.data + (n * from.block_stride) + (i * from.row_stride);
      const auto move = [&](std::int64_t j) {
        if constexpr (Width > 1) {
          move_run<How, Step>(opaque(out + (How == Write::add ? Step * j : j)),
                              in + (How == Write::add ? j : Step * j),
                              std::make_integer_sequence<int, Width>());
        } else {
          T& target = *opaque(out + (j * to.column_stride));
          const T value = in[j * from.column_stride];
          target = How == Write::add ? target + value : value;
        }
      };
      for (std::int64_t j = 0; j < done - Width; j += Width) move(j);
      move(done - Width);
    }
  }
  if constexpr (Width > 1) {
    if (done == blocks.columns) return;
    move_columns<How, (Width > 4 ? Step : 1), (Width > 4 ? Width / 2 : 1)>(
        to.from(0, done), from.from(0, done), {blocks.rows, blocks.columns - done, blocks.count});
  }
}

/// Copies or adds blocks. Made for the short rows of small images, where a call to memcpy, or a
/// general vector loop, would cost more than the row.
template <Write How, class T>
void move_blocks(Matrix<T> to, Matrix<const T> from, const Blocks& blocks) {
  constexpr int width = sizeof(Floats) / sizeof(T);
  const std::int64_t dense = How == Write::add ? from.column_stride : to.column_stride;
  const std::int64_t step = How == Write::add ? to.column_stride : from.column_stride;
  if (dense == 1 && step == 1) return move_columns<How, 1, width>(to, from, blocks);
  if (dense == 1 && step == 2) return move_columns<How, 2, width>(to, from, blocks);
  move_columns<How, 1, 1>(to, from, blocks);
}

/// c[m, n] = start + factor * a[m, k] b[k, n]. No size is 0. The rows of c and of `start` are
/// contiguous, and so are either the rows or the columns of b.
template <class T>
struct Product {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  Matrix<const T> start{};  ///< May be c, or have no data.
  T factor = 1;
  bool packed = false;  ///< Whether b.data is the output of a PackMatrix.
};

inline constexpr std::size_t product_scratch_bytes = std::size_t{352} * 1024;

/// Computes the product, for float or double. `scratch` has product_scratch_bytes for each thread,
/// and is aligned to 64 bytes.
template <class T>
void multiply(const Product<T>& product, Host& host, std::byte* scratch);

}  // namespace weft::kernels::cpu
