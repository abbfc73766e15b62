#pragma once

// Products of matrices inside a block, for attention. A result is a tile of 64 x 64, of which each
// thread holds 4 x 4 in registers. The operands pass through shared memory, 32 terms at a time.

#include <algorithm>
#include <array>

#include "kernels/cuda/tensor_core.cuh"

namespace weft::kernels::cuda {

inline constexpr int tile_side = 64;
inline constexpr int tile_terms = 32;

/// A thread's part of a tile. The parts are laid out as the tensor cores want them, and a warp has
/// 32 rows of 16 columns.
using TilePart = std::array<std::array<float, 4>, 4>;

constexpr int tile_row(int thread, int r) {
  return (thread / warp_threads / 4 * 32) + (r * 8) + (thread % warp_threads / 4);
}

constexpr int tile_column(int thread, int c) {
  return (thread / warp_threads % 4 * 16) + (c / 2 * 8) + (thread % 4 * 2) + (c % 2);
}

/// Calls `body(r, c, row, column)` for each element [r][c] of a thread's part. The loop must be
/// unrolled, or the part could not stay in registers.
template <class Body>
__device__ void for_each_in_part(int thread, const Body& body) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < 16; ++i) {
    body(i / 4, i % 4, tile_row(thread, i / 4), tile_column(thread, i % 4));
  }
}

/// The rows are padded so that the lanes of a warp read from different banks.
struct TileMemory {
  std::array<std::array<float, tile_terms + 4>, tile_side> left;
  union {
    std::array<std::array<float, tile_terms + 4>, tile_side> right_by_column;
    std::array<std::array<float, tile_side + 8>, tile_terms> right_by_term;
  };
  /// The left operand of add_weighted_rows(), which the caller fills.
  std::array<std::array<float, tile_side + 4>, tile_side> weights;
  /// For the caller's own use.
  std::array<float, block_threads> by_thread;
  std::array<float, tile_side> by_row;
};

using TileBlock = Block<TileMemory>;

/// A dense matrix in device memory, from some row on. Beyond its edges it reads as 0.
template <class T>
struct Rows {
  T* data;
  Index count;
  Index width;

  constexpr Rows from(Index row) const { return {data + (row * width), count - row, width}; }
  constexpr bool has(Index row, Index column) const { return row < count && column < width; }
  constexpr T& at(Index row, Index column) const { return data[(row * width) + column]; }
  constexpr float read(Index row, Index column) const {
    return has(row, column) ? at(row, column) : 0;
  }
};

/// Adds left(row, k) * right(k, column) for each k below `terms`. Both must be 0 from there up to
/// the next multiple of 8.
template <class Left, class Right>
__device__ void add_terms(int thread, TilePart& part, int terms, bool tf32, const Left& left,
                          const Right& right) {
  if constexpr (has_tf32) {
    const int first = thread - (thread % warp_threads);
    for (int k = 0; k < terms && tf32; k += 8) {
      for (int r = 0; r < 4; r += 2) {
        for (int c = 0; c < 4; c += 2) {
          const auto a_of = [&](int lane) {
            const int row = tile_row(first + lane, r);
            const int term = k + (lane % 4);
            return std::array<float, 4>{left(row, term), left(row + 8, term), left(row, term + 4),
                                        left(row + 8, term + 4)};
          };
          const auto b_of = [&](int lane) {
            const int column = tile_column(first, c) + (lane / 4);
            const int term = k + (lane % 4);
            return std::array<float, 2>{right(term, column), right(term + 4, column)};
          };
          const std::array<float, 4> sums =
              add_tf32_product(thread % warp_threads, a_of, b_of,
                               {part[r][c], part[r][c + 1], part[r + 1][c], part[r + 1][c + 1]});
          for (int i = 0; i < 4; ++i) part[r + (i / 2)][c + (i % 2)] = sums[i];
        }
      }
    }
    if (tf32) return;
  }
  for (int k = 0; k < terms; ++k) {
    std::array<float, 4> b{};
    for (int c = 0; c < 4; ++c) b[c] = right(k, tile_column(thread, c));
    for (int r = 0; r < 4; ++r) {
      const float a = left(tile_row(thread, r), k);
      for (int c = 0; c < 4; ++c) part[r][c] += a * b[c];
    }
  }
}

constexpr int terms_left(Index count) {
  return count < tile_terms ? static_cast<int>(count) : tile_terms;
}

/// tile[i][j] += the dot product of row i of `a` and row j of `b`.
__device__ inline void add_dot_products(const TileBlock& block, PerThread<TilePart>& tile,
                                        Rows<const float> a, Rows<const float> b, bool tf32) {
  for (Index first = 0; first < a.width; first += tile_terms) {
    block.phase([&](int thread, TileMemory& shared) {
      for (int n = thread; n < tile_side * tile_terms; n += block_threads) {
        const int row = n / tile_terms;
        const int k = n % tile_terms;
        shared.left[row][k] = a.read(row, first + k);
        shared.right_by_column[row][k] = b.read(row, first + k);
      }
    });
    block.phase([&](int thread, const TileMemory& shared) {
      add_terms(
          thread, tile[thread], terms_left(a.width - first), tf32,
          [&](int row, int k) { return shared.left[row][k]; },
          [&](int k, int column) { return shared.right_by_column[column][k]; });
    });
  }
}

/// tile[i][j] += the sum over k of weights[i][k] * b[k][first_column + j]. The weights of rows that
/// `b` lacks must be 0.
__device__ inline void add_weighted_rows(const TileBlock& block, PerThread<TilePart>& tile,
                                         Rows<const float> b, Index first_column, bool tf32) {
  if (first_column >= b.width) return;
  for (int first = 0; first < tile_side && first < b.count; first += tile_terms) {
    block.phase([&](int thread, TileMemory& shared) {
      for (int n = thread; n < tile_terms * tile_side; n += block_threads) {
        const int k = n / tile_side;
        const int column = n % tile_side;
        shared.right_by_term[k][column] = b.read(first + k, first_column + column);
      }
    });
    block.phase([&](int thread, const TileMemory& shared) {
      add_terms(
          thread, tile[thread], terms_left(b.count - first), tf32,
          [&](int row, int k) { return shared.weights[row][first + k]; },
          [&](int k, int column) { return shared.right_by_term[k][column]; });
    });
  }
}

/// Writes those elements of a tile that lie inside `out`.
__device__ inline void store_tile(const TileBlock& block, PerThread<TilePart>& tile,
                                  Rows<float> out, Index first_column) {
  block.phase([&](int thread, const TileMemory& /*shared*/) {
    for_each_in_part(thread, [&](int r, int c, int row, int column) {
      if (!out.has(row, first_column + column)) return;
      out.at(row, first_column + column) = tile[thread][r][c];
    });
  });
}

}  // namespace weft::kernels::cuda
