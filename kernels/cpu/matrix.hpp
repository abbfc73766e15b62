#pragma once

// Views of matrices, and the few operations on them that products, convolution and pooling share.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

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

/// Moves `Width` contiguous columns of the blocks, each row in an instruction or two.
template <Write How, int Width, class T>
void move_strip(Matrix<T> to, Matrix<const T> from, Blocks blocks) {
  for (std::int64_t n = 0; n < blocks.count; ++n) {
    T* target = to.data + (n * to.block_stride);
    const T* source = from.data + (n * from.block_stride);
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < blocks.rows; ++i) {
      T* out = target + (i * to.row_stride);
      const T* in = source + (i * from.row_stride);
      if constexpr (How == Write::assign) {
        std::memcpy(out, in, Width * sizeof(T));
      } else {
#pragma omp simd
        for (int j = 0; j < Width; ++j) out[j] += in[j];
      }
    }
  }
}

/// Copies or adds blocks. Made for the short rows of small images, where a call to memcpy, or a
/// general vector loop, would cost more than the row.
template <Write How, class T>
void move_blocks(Matrix<T> to, Matrix<const T> from, const Blocks& blocks) {
  std::int64_t j = 0;
  const auto strips = [&](auto width) {
    for (; j + width <= blocks.columns; j += width) {
      move_strip<How, width>(to.from(0, j), from.from(0, j), blocks);
    }
  };
  if (to.column_stride == 1 && from.column_stride == 1) {
    strips(std::integral_constant<int, 16>());
    strips(std::integral_constant<int, 8>());
    strips(std::integral_constant<int, 4>());
  }
  strips(std::integral_constant<int, 1>());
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
