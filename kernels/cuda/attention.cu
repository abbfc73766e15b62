// Attention and its gradients, on tiles of 64 queries and 64 keys. Scores exist only in registers
// and shared memory, and a causal mask skips the tiles above the diagonal.
//
// A block owns one tile of a result, so no sum is shared between blocks. That is why the gradients
// compute the scores twice, once for the queries and once for the keys, and why a head wider than
// 64 computes them again for each 64 columns.

#include <cmath>
#include <limits>

#include "kernels/cuda/lines.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/philox.hpp"

namespace weft::kernels::cuda {
namespace {

constexpr float masked_score = -std::numeric_limits<float>::infinity();

/// Matrix `index` of a stack of them.
template <class T>
constexpr Rows<T> matrix_at(T* stack, Index index, Index rows, Index width) {
  return {stack + (index * rows * width), rows, width};
}

/// The tile of a stack of matrices that a block computes.
struct OwnTile {
  Index matrix;
  Index first_row;
  Index first_column;

  constexpr OwnTile(Index block, Index rows, Index width)
      : matrix(block / count(1, rows, width)),
        first_row(block / divide_up(width, tile_side) % divide_up(rows, tile_side) * tile_side),
        first_column(block % divide_up(width, tile_side) * tile_side) {}

  static constexpr Index count(Index matrices, Index rows, Index width) {
    return matrices * divide_up(rows, tile_side) * divide_up(width, tile_side);
  }
};

/// One of the query's heads, for one example.
struct Head {
  const AttentionInputs& in;
  Index index;        ///< In [batch, heads].
  const float* mask;  ///< May be null.

  constexpr Head(const AttentionInputs& inputs, Index number)
      : in(inputs), index(number), mask(static_cast<const float*>(in.mask.data)) {
    if (mask == nullptr) return;
    mask += (index / in.heads * in.mask.strides[0]) + (index % in.heads * in.mask.strides[1]);
  }

  constexpr Rows<const float> queries() const {
    return matrix_at(in.query, index, in.queries, in.width);
  }
  constexpr Rows<const float> keys() const {
    return matrix_at(in.key, index / in.group, in.keys, in.width);
  }
  constexpr Rows<const float> values() const {
    return matrix_at(in.value, index / in.group, in.keys, in.value_width);
  }
  /// This head's part of the output, or of its gradient.
  template <class T>
  constexpr Rows<T> outputs(T* all) const {
    return matrix_at(all, index, in.queries, in.value_width);
  }

  /// Attention has no bfloat16 products, and takes TF32 ones in their place.
  constexpr bool tf32() const { return in.precision != Precision::float32; }

  /// The end of the keys that a tile of queries can see.
  constexpr Index keys_seen(Index first_query) const {
    return in.causal ? std::min(in.keys, first_query + tile_side) : in.keys;
  }

  /// Positions beyond the last query or key count as masked.
  __device__ float score(float dot, Index query, Index key) const {
    if (query >= in.queries || key >= in.keys || (in.causal && key > query)) return masked_score;
    const float bias =
        mask == nullptr ? 0 : mask[(query * in.mask.strides[2]) + (key * in.mask.strides[3])];
    // An explicit fma gives the gradients the bits that the forward pass had.
    return bias == masked_score ? masked_score : std::fma(dot, in.scale, bias);
  }

  /// What dropout multiplies a probability by.
  __device__ float dropout_factor(Index query, Index key) const {
    if (in.dropout == 0) return 1;
    std::uint64_t at = (((index * in.queries) + query) * in.keys) + key;
    if (in.is_window) {
      at = RowWindow(in.random_key + 1, in.batch * in.heads * in.queries * in.keys).position(at);
    }
    const float number = uniform_float(static_cast<std::uint64_t>(*in.random_key), in.stream, at);
    return number < in.dropout ? 0 : in.kept_scale;
  }
};

/// Goes through the keys a tile at a time. Each query keeps its greatest score so far, and rescales
/// its sums whenever that grows. For the softmax, four neighbouring threads share a row of a tile.
struct AttentionForward {
  using Shared = TileMemory;
  static constexpr int row_threads = block_threads / tile_side;

  Attention kernel;

  struct Running {
    float peak;
    float sum;  ///< Of exp(score - peak), over this thread's columns.
  };

  /// The peak to subtract. It is 0 while every key is masked, so that no NaN arises.
  static constexpr float finite(float peak) { return peak == masked_score ? 0 : peak; }

  /// Turns the scores in `weights` into exp(score - peak), with dropout. Leaves in `by_row` the
  /// factor for the sums of earlier tiles.
  __device__ static void exponentiate(const TileBlock& block, PerThread<Running>& running,
                                      const Head& head, Index first_query, Index first_key) {
    block.phase([&](int thread, TileMemory& shared) {
      float peak = running[thread].peak;
      for (int column = thread % row_threads; column < tile_side; column += row_threads) {
        peak = std::fmax(peak, shared.weights[thread / row_threads][column]);
      }
      shared.by_thread[thread] = peak;
    });
    block.phase([&](int thread, TileMemory& shared) {
      const int row = thread / row_threads;
      float peak = masked_score;
      for (int i = 0; i < row_threads; ++i) {
        peak = std::fmax(peak, shared.by_thread[(row * row_threads) + i]);
      }
      const float rescale = std::exp(running[thread].peak - finite(peak));
      float sum = 0;
      for (int column = thread % row_threads; column < tile_side; column += row_threads) {
        float& weight = shared.weights[row][column];
        weight = std::exp(weight - finite(peak));
        sum += weight;
        if (weight != 0) weight *= head.dropout_factor(first_query + row, first_key + column);
      }
      running[thread] = {peak, (running[thread].sum * rescale) + sum};
      if (thread % row_threads == 0) shared.by_row[row] = rescale;
    });
  }

  __device__ static void scale_rows(const TileBlock& block, PerThread<TilePart>& tile) {
    block.phase([&](int thread, const TileMemory& shared) {
      for_each_in_part(thread, [&](int r, int c, int row, int /*column*/) {
        tile[thread][r][c] *= shared.by_row[row];
      });
    });
  }

  __device__ void operator()(const TileBlock& block) const {
    const AttentionInputs& in = kernel.inputs;
    const OwnTile own(block.index(), in.queries, in.value_width);
    const Head head{in, own.matrix};
    PerThread<TilePart> out;
    PerThread<Running> running({masked_score, 0});
    for (Index first_key = 0; first_key < head.keys_seen(own.first_row); first_key += tile_side) {
      PerThread<TilePart> dots;
      add_dot_products(block, dots, head.queries().from(own.first_row), head.keys().from(first_key),
                       head.tf32());
      block.phase([&](int thread, TileMemory& shared) {
        for_each_in_part(thread, [&](int r, int c, int row, int column) {
          shared.weights[row][column] =
              head.score(dots[thread][r][c], own.first_row + row, first_key + column);
        });
      });
      exponentiate(block, running, head, own.first_row, first_key);
      scale_rows(block, out);
      add_weighted_rows(block, out, head.values().from(first_key), own.first_column, head.tf32());
    }

    block.phase(
        [&](int thread, TileMemory& shared) { shared.by_thread[thread] = running[thread].sum; });
    block.phase([&](int thread, TileMemory& shared) {
      if (thread % row_threads != 0) return;
      const int row = thread / row_threads;
      float sum = 0;
      for (int i = 0; i < row_threads; ++i) sum += shared.by_thread[thread + i];
      shared.by_row[row] = sum == 0 ? 0 : 1 / sum;
      const auto statistics =
          matrix_at(kernel.statistics, head.index, in.queries, 2).from(own.first_row);
      if (own.first_column != 0 || row >= statistics.count) return;
      statistics.at(row, 0) = finite(running[thread].peak);
      statistics.at(row, 1) = shared.by_row[row];
    });
    scale_rows(block, out);
    store_tile(block, out, head.outputs(kernel.out).from(own.first_row), own.first_column);
  }
};

/// For each query, the dot product of its output and that output's gradient.
struct OutputDots {
  using Value = float;

  Rows<const float> out;
  Rows<const float> out_grad;
  float* dots;

  __device__ static Value identity() { return 0; }
  __device__ static Value combine(Value a, Value b) { return a + b; }
  __device__ Value read(Index line, Index j) const {
    return out.at(line, j) * out_grad.at(line, j);
  }
  __device__ void write(Index line, Value total) const { dots[line] = total; }
};

/// What the two launches of the gradient have in common.
struct AttentionBackward {
  using Shared = TileMemory;

  AttentionGrad kernel;
  const float* output_dots;

  struct Entry {
    float probability;  ///< After dropout.
    float dot_grad;     ///< The gradient of `dot`.
  };

  /// `dot` is that of the query and the key, and `value_dot` that of the query's out_grad and the
  /// key's value.
  __device__ Entry entry(const Head& head, Index query, Index key, float dot,
                         float value_dot) const {
    const float score = head.score(dot, query, key);
    if (score == masked_score) return {0, 0};
    const Index row = (head.index * head.in.queries) + query;
    const float probability =
        std::exp(score - kernel.statistics[2 * row]) * kernel.statistics[(2 * row) + 1];
    const float factor = head.dropout_factor(query, key);
    return {probability * factor,
            probability * ((value_dot * factor) - output_dots[row]) * head.in.scale};
  }
};

struct QueryGrad : AttentionBackward {
  __device__ void operator()(const TileBlock& block) const {
    const AttentionInputs& in = kernel.inputs;
    const OwnTile own(block.index(), in.queries, in.width);
    const Head head{in, own.matrix};
    PerThread<TilePart> grad;
    for (Index first_key = 0; first_key < head.keys_seen(own.first_row); first_key += tile_side) {
      PerThread<TilePart> dots;
      PerThread<TilePart> value_dots;
      add_dot_products(block, dots, head.queries().from(own.first_row), head.keys().from(first_key),
                       head.tf32());
      add_dot_products(block, value_dots, head.outputs(kernel.out_grad).from(own.first_row),
                       head.values().from(first_key), head.tf32());
      block.phase([&](int thread, TileMemory& shared) {
        for_each_in_part(thread, [&](int r, int c, int row, int column) {
          shared.weights[row][column] = entry(head, own.first_row + row, first_key + column,
                                              dots[thread][r][c], value_dots[thread][r][c])
                                            .dot_grad;
        });
      });
      add_weighted_rows(block, grad, head.keys().from(first_key), own.first_column, head.tf32());
    }
    const auto out = matrix_at(kernel.query_grad, own.matrix, in.queries, in.width);
    store_tile(block, grad, out.from(own.first_row), own.first_column);
  }
};

/// Here a tile's rows are keys, and its columns queries.
struct KeyAndValueGrad : AttentionBackward {
  __device__ void operator()(const TileBlock& block) const {
    const AttentionInputs& in = kernel.inputs;
    const OwnTile own(block.index(), in.keys, std::max(in.width, in.value_width));
    PerThread<TilePart> key_grad;
    PerThread<TilePart> value_grad;
    for (Index member = 0; member < in.group; ++member) {
      const Head head{in, (own.matrix * in.group) + member};
      for (Index first = in.causal ? own.first_row : 0; first < in.queries; first += tile_side) {
        const Rows<const float> queries = head.queries().from(first);
        const Rows<const float> out_grads = head.outputs(kernel.out_grad).from(first);
        PerThread<TilePart> dots;
        PerThread<TilePart> value_dots;
        add_dot_products(block, dots, head.keys().from(own.first_row), queries, head.tf32());
        add_dot_products(block, value_dots, head.values().from(own.first_row), out_grads,
                         head.tf32());
        block.phase([&](int thread, TileMemory& shared) {
          for_each_in_part(thread, [&](int r, int c, int row, int column) {
            float& dot = dots[thread][r][c];
            const Entry found =
                entry(head, first + column, own.first_row + row, dot, value_dots[thread][r][c]);
            shared.weights[row][column] = found.probability;
            dot = found.dot_grad;
          });
        });
        add_weighted_rows(block, value_grad, out_grads, own.first_column, head.tf32());
        block.phase([&](int thread, TileMemory& shared) {
          for_each_in_part(thread, [&](int r, int c, int row, int column) {
            shared.weights[row][column] = dots[thread][r][c];
          });
        });
        add_weighted_rows(block, key_grad, queries, own.first_column, head.tf32());
      }
    }
    const auto keys = matrix_at(kernel.key_grad, own.matrix, in.keys, in.width);
    const auto values = matrix_at(kernel.value_grad, own.matrix, in.keys, in.value_width);
    store_tile(block, key_grad, keys.from(own.first_row), own.first_column);
    store_tile(block, value_grad, values.from(own.first_row), own.first_column);
  }
};

}  // namespace

void run(const Attention& kernel, const Queue& queue) {
  const AttentionInputs& in = kernel.inputs;
  for_each_block(queue, OwnTile::count(in.batch * in.heads, in.queries, in.value_width),
                 AttentionForward{kernel});
}

void run(const AttentionGrad& kernel, const Queue& queue) {
  const AttentionInputs& in = kernel.inputs;
  const Index heads = in.batch * in.heads;
  const Index rows = heads * in.queries;
  const auto dots = queue.scratch<float>(rows);
  reduce_lines(
      queue, {rows, in.value_width, true},
      OutputDots{
          {kernel.out, rows, in.value_width}, {kernel.out_grad, rows, in.value_width}, dots.get()});
  const AttentionBackward common{kernel, dots.get()};
  for_each_block(queue, OwnTile::count(heads, in.queries, in.width), QueryGrad{common});
  for_each_block(queue,
                 OwnTile::count(heads / in.group, in.keys, std::max(in.width, in.value_width)),
                 KeyAndValueGrad{common});
}

}  // namespace weft::kernels::cuda
