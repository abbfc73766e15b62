// Attention that stores no scores, after FlashAttention (Dao et al., 2022). The scores are computed
// one tile at a time, and again for the gradients. A tile is stored as [key, query], so that each
// lane of a vector belongs to one query, and no softmax sums across lanes.

#include <limits>
#include <tuple>

#include "kernels/cpu/channels_last.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/random.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/vector_math.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr std::int64_t query_vectors = 4;
constexpr std::int64_t tile_queries = query_vectors * lanes;
constexpr std::int64_t tile_keys = 96;
constexpr std::int64_t tile_floats = tile_queries * tile_keys;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// One number for each query of a tile.
using ByQuery = std::array<Floats, query_vectors>;

/// Writes from[rows, columns] as [columns, tile_queries], with zeros after the last row up to the
/// end of its vector.
void transpose_into_tile(Matrix<const float> from, std::int64_t rows, std::int64_t columns,
                         float* to) {
  to_channels_last({from.data, rows, from.row_stride, {1, columns}}, to, tile_queries, 0);
}

/// A thread's scratch space.
struct AttentionScratch {
  static std::array<std::int64_t, 7> sizes(const AttentionInputs& in) {
    return {product_scratch_bytes / sizeof(float),
            in.width * tile_queries,
            in.value_width * tile_queries,
            tile_floats,
            tile_floats,
            tile_floats,
            tile_floats};
  }

  AttentionScratch(const AttentionInputs& in, std::byte* room) {
    std::tie(product, queries, out_grads, scores, score_grads, numbers, keeps) =
        std::tuple_cat(split_buffers(room, sizes(in)));
  }

  float* product;
  float* queries;    ///< [width, tile_queries], scaled.
  float* out_grads;  ///< [value_width, tile_queries]
  float* scores;
  float* score_grads;
  float* numbers;  ///< Random numbers, as [query, key].
  float* keeps;    ///< The same as a tile.
};

/// Up to tile_queries queries of one head.
class QueryBlock {
 public:
  /// `head` counts through the heads of all the batch's rows.
  QueryBlock(const AttentionInputs& in, std::int64_t head, std::int64_t first,
             const AttentionScratch& scratch)
      : in_(in),
        scratch_(scratch),
        head_(head),
        first_(first),
        count_(std::min(tile_queries, in.queries - first)),
        vectors_(divide_up(count_, lanes)),
        row_((head * in.queries) + first),
        first_key_(head / in.group * in.keys) {
    transpose_into_tile(own(in.query, in.width), count_, in.width, scratch.queries);
    for_each_vector({0, in.width}, [&](std::int64_t at, std::int64_t /*vector*/) {
      store(scratch.queries + at, load(scratch.queries + at) * in.scale);
    });
  }

  void forward(const Attention& kernel) {
    const Matrix<float> out = own(kernel.out, in_.value_width);
    std::fill_n(out.data, count_ * in_.value_width, 0.0F);
    ByQuery peaks;
    peaks.fill(splat(minus_infinity));
    ByQuery totals{};
    for_each_tile(peaks, [&](Range keys) {
      const ByQuery factors = exponentiate(keys, peaks, totals);
      if (keys.begin > 0) scale_rows(out, in_.value_width, factors);
      if (in_.dropout > 0) {
        for_each_vector(keys, [&](std::int64_t at, std::int64_t /*vector*/) {
          store(scratch_.scores + at, load(scratch_.scores + at) * keep_factors(at));
        });
      }
      add_product(out, count_, in_.value_width, keys.size(), tile(scratch_.scores).transposed(),
                  of_keys(in_.value, in_.value_width, keys));
    });
    for (std::int64_t v = 0; v < vectors_; ++v) {
      peaks[v] = totals[v] == 0 ? Floats{} : peaks[v];
      totals[v] = totals[v] == 0 ? Floats{} : 1 / totals[v];
    }
    scale_rows(out, in_.value_width, totals);
    for (std::int64_t i = 0; i < count_; ++i) {
      kernel.statistics[2 * (row_ + i)] = peaks[i / lanes][i % lanes];
      kernel.statistics[(2 * (row_ + i)) + 1] = totals[i / lanes][i % lanes];
    }
  }

  /// Writes these queries' gradient, and adds to those of the keys and the values.
  void backward(const AttentionGrad& kernel) {
    const Matrix<const float> out_grad = own(kernel.out_grad, in_.value_width);
    const Matrix<float> query_grad = own(kernel.query_grad, in_.width);
    std::fill_n(query_grad.data, count_ * in_.width, 0.0F);
    // The gradient of a softmax subtracts, from the gradient of each probability, their weighted
    // mean. That mean is the dot product of the output and its gradient.
    const ByQuery means = dot_rows(own(kernel.out, in_.value_width), out_grad);
    transpose_into_tile(out_grad, count_, in_.value_width, scratch_.out_grads);
    ByQuery peaks{};
    ByQuery scales{};
    for (std::int64_t i = 0; i < count_; ++i) {
      peaks[i / lanes][i % lanes] = kernel.statistics[2 * (row_ + i)];
      scales[i / lanes][i % lanes] = kernel.statistics[(2 * (row_ + i)) + 1];
    }

    float* const scores = scratch_.scores;
    float* const score_grads = scratch_.score_grads;
    const bool drops = in_.dropout > 0;
    for_each_tile(peaks, [&](Range keys) {
      product({keys.size(),
               vectors_ * lanes,
               in_.value_width,
               of_keys(in_.value, in_.value_width, keys),
               tile(scratch_.out_grads),
               {score_grads, tile_queries}});
      for_each_vector(keys, [&](std::int64_t at, std::int64_t v) {
        const Floats probability = exp_of_negative(load(scores + at) - peaks[v]) * scales[v];
        const Floats kept = drops ? probability * keep_factors(at) : probability;
        store(scores + at, kept);
        store(score_grads + at, (kept * load(score_grads + at)) - (probability * means[v]));
      });
      add_product(of_keys(kernel.value_grad, in_.value_width, keys), keys.size(), in_.value_width,
                  count_, tile(scores), out_grad);
      add_product(of_keys(kernel.key_grad, in_.width, keys), keys.size(), in_.width, count_,
                  tile(score_grads), own(in_.query, in_.width), in_.scale);
      add_product(query_grad, count_, in_.width, keys.size(), tile(score_grads).transposed(),
                  of_keys(in_.key, in_.width, keys), in_.scale);
    });
  }

 private:
  static Matrix<const float> tile(const float* data) { return {data, tile_queries}; }

  /// These queries' rows of a tensor that is shaped like the query or the output.
  template <class T>
  Matrix<T> own(T* all, std::int64_t width) const {
    return {all + (row_ * width), width};
  }

  /// Some rows of this head's part of a tensor that is shaped like the key or the value.
  template <class T>
  Matrix<T> of_keys(T* all, std::int64_t width, Range keys) const {
    return {all + ((first_key_ + keys.begin) * width), width};
  }

  void product(const Product<float>& work) const {
    SerialHost alone;
    multiply(work, alone, reinterpret_cast<std::byte*>(scratch_.product));
  }

  void add_product(Matrix<float> c, std::int64_t m, std::int64_t n, std::int64_t k,
                   Matrix<const float> a, Matrix<const float> b, float factor = 1) const {
    product({m, n, k, a, b, c, c.read_only(), factor});
  }

  /// Calls `body(offset in a tile, the number of the vector among the queries)`.
  template <class Body>
  void for_each_vector(Range keys, const Body& body) const {
    for (std::int64_t v = 0; v < vectors_; ++v) {
      const std::int64_t end = keys.size() * tile_queries;
      for (std::int64_t at = v * lanes; at < end; at += tile_queries) body(at, v);
    }
  }

  /// For each tile with a key that some query sees: computes its scores and its random numbers, and
  /// calls `body` with its keys. `peaks` are the queries' greatest scores so far.
  template <class Body>
  void for_each_tile(const ByQuery& peaks, const Body& body) const {
    const std::int64_t seen = in_.causal ? std::min(in_.keys, first_ + count_) : in_.keys;
    const std::int64_t tiles = divide_up(seen, tile_keys);
    const bool masked = in_.mask.data != nullptr;
    for (std::int64_t i = 0; i < tiles; ++i) {
      Range keys = part_of(seen, tiles, i);
      if (masked) keys.end = load_mask(keys, hiding_limit(peaks));
      if (keys.size() == 0) continue;
      product({keys.size(),
               vectors_ * lanes,
               in_.width,
               of_keys(in_.key, in_.width, keys),
               tile(scratch_.queries),
               {scratch_.scores, tile_queries},
               tile(masked ? scratch_.scores : nullptr)});
      if (in_.causal) hide_later_keys(keys);
      if (in_.dropout > 0) draw_tile(keys);
      body(keys);
    }
  }

  /// A mask up to this number hides a key. Many models mask with the lowest float32, which hides a
  /// key only from a query that has a far greater score.
  float hiding_limit(const ByQuery& peaks) const {
    constexpr float lowest = std::numeric_limits<float>::lowest();
    for (std::int64_t i = 0; i < count_; ++i) {
      if (peaks[i / lanes][i % lanes] < lowest / 4) return minus_infinity;
    }
    return lowest;
  }

  /// Puts the mask into the tile of scores. Returns the end of the keys that it does not hide from
  /// all the queries.
  std::int64_t load_mask(Range keys, float limit) const {
    const Extents& strides = in_.mask.strides;
    const Matrix<const float> mask =
        Matrix<const float>{static_cast<const float*>(in_.mask.data) +
                                (head_ / in_.heads * strides[0]) + (head_ % in_.heads * strides[1]),
                            strides[2], strides[3]}
            .from(first_, keys.begin);
    float* const scores = scratch_.scores;
    if (mask.row_stride == 0) {
      for_each_vector(keys, [&](std::int64_t at, std::int64_t /*vector*/) {
        store(scores + at, splat(mask(0, at / tile_queries)));
      });
    } else if (mask.column_stride == 1) {
      transpose_into_tile(mask, count_, keys.size(), scores);
    } else {
      for (std::int64_t key = 0; key < keys.size(); ++key) {
        for (std::int64_t i = 0; i < vectors_ * lanes; ++i) {
          scores[(key * tile_queries) + i] = i < count_ ? mask(i, key) : 0;
        }
      }
    }
    const auto is_hidden = [&](std::int64_t key) {
      const float* const row = scores + (key * tile_queries);
      return std::all_of(row, row + count_, [&](float x) { return x <= limit; });
    };
    while (keys.size() > 0 && is_hidden(keys.size() - 1)) --keys.end;
    return keys.end;
  }

  void hide_later_keys(Range keys) const {
    for (std::int64_t key = std::max(keys.begin, first_ + 1); key < keys.end; ++key) {
      float* const row = scratch_.scores + ((key - keys.begin) * tile_queries);
      for (std::int64_t i = 0; i < key - first_; i += lanes) {
        const Ints is_earlier = lane_numbers() < static_cast<int>(key - first_ - i);
        store(row + i, is_earlier ? splat(minus_infinity) : load(row + i));
      }
    }
  }

  void draw_tile(Range keys) const {
    Uniform numbers{DType::float32,   in_.batch * in_.heads * in_.queries * in_.keys,
                    in_.random_key,   in_.stream,
                    scratch_.numbers, in_.is_window};
    // Short rows are drawn in one go, with the hidden keys between them.
    const bool together = in_.keys <= tile_keys;
    const std::int64_t stride = together ? in_.keys : tile_keys;
    const std::int64_t length = keys.size() + (together ? (count_ - 1) * in_.keys : 0);
    for (std::int64_t i = 0; i < (together ? 1 : count_); ++i) {
      const std::int64_t first = ((row_ + i) * in_.keys) + keys.begin;
      numbers.out = scratch_.numbers + (i * stride);
      draw(numbers, {first, first + length});
    }
    transpose_into_tile({scratch_.numbers, stride}, count_, keys.size(), scratch_.keeps);
  }

  Floats keep_factors(std::int64_t at) const {
    return load(scratch_.keeps + at) >= in_.dropout ? splat(in_.kept_scale) : Floats{};
  }

  /// Raises `peaks` to the tile's greatest scores, replaces each score by exp(score - peak), and
  /// adds those to `totals`. Returns the factors that adjust earlier sums to the new peaks.
  ByQuery exponentiate(Range keys, ByQuery& peaks, ByQuery& totals) const {
    ByQuery factors{};
    const std::int64_t end = keys.size() * tile_queries;
    for (std::int64_t v = 0; v < vectors_; ++v) {
      float* const scores = scratch_.scores + (v * lanes);
      Floats peak = peaks[v];
      for (std::int64_t at = 0; at < end; at += tile_queries) {
        const Floats score = load(scores + at);
        peak = score > peak ? score : peak;
      }
      const Floats shift = peak == minus_infinity ? Floats{} : peak;
      Floats total{};
      for (std::int64_t at = 0; at < end; at += tile_queries) {
        const Floats power = exp_of_negative(load(scores + at) - shift);
        store(scores + at, power);
        total += power;
      }
      factors[v] = exp_of_negative(std::exchange(peaks[v], peak) - shift);
      totals[v] = multiply_add(totals[v], factors[v], total);
    }
    return factors;
  }

  void scale_rows(Matrix<float> rows, std::int64_t width, const ByQuery& factors) const {
    for (std::int64_t i = 0; i < count_; ++i) {
      const float factor = factors[i / lanes][i % lanes];
      float* const row = &rows(i, 0);
#pragma omp simd
      for (std::int64_t j = 0; j < width; ++j) row[j] *= factor;
    }
  }

  /// For each query, the dot product of its row of the output and of the output's gradient.
  ByQuery dot_rows(Matrix<const float> out, Matrix<const float> out_grad) const {
    ByQuery dots{};
    for (std::int64_t first = 0; first < count_; first += lanes) {
      Square sums{};
      for (std::int64_t i = first; i < std::min(first + lanes, count_); ++i) {
        for (std::int64_t j = 0; j < in_.value_width; j += lanes) {
          const std::int64_t count = std::min(lanes, in_.value_width - j);
          sums[i - first] += load_first(&out(i, j), count) * load_first(&out_grad(i, j), count);
        }
      }
      dots[first / lanes] = sum_each(sums);
    }
    return dots;
  }

  const AttentionInputs& in_;
  const AttentionScratch& scratch_;
  std::int64_t head_;
  std::int64_t first_;  ///< The position of the first query in its sequence.
  std::int64_t count_;
  std::int64_t vectors_;
  std::int64_t row_;        ///< The first query's number among those of all heads.
  std::int64_t first_key_;  ///< The same for this head's first key.
};

/// Calls `body(task, scratch)` for each task, in parallel.
template <class Body>
void for_each_attention_task(const AttentionInputs& in, Host& host, std::int64_t tasks,
                             const Body& body) {
  const std::size_t each = bytes_of(AttentionScratch::sizes(in));
  std::byte* const room = host.scratch(host.threads() * each);
  const std::int64_t cycles = in.batch * in.heads * in.queries * in.keys / lanes * in.width;
  parallel_for(host, tasks, cycles, [&](Range range, int thread) {
    const AttentionScratch scratch(in, room + (thread * each));
    for (std::int64_t task = range.begin; task < range.end; ++task) body(task, scratch);
  });
}

}  // namespace

void run(const Attention& kernel, Host& host) {
  const AttentionInputs& in = kernel.inputs;
  const std::int64_t blocks = divide_up(in.queries, tile_queries);
  for_each_attention_task(
      in, host, in.batch * in.heads * blocks,
      [&](std::int64_t task, const AttentionScratch& scratch) {
        QueryBlock(in, task / blocks, task % blocks * tile_queries, scratch).forward(kernel);
      });
}

// A task takes all the queries that read one head of the key, since their gradients are summed.
void run(const AttentionGrad& kernel, Host& host) {
  const AttentionInputs& in = kernel.inputs;
  for_each_attention_task(
      in, host, in.batch * in.heads / in.group,
      [&](std::int64_t key_head, const AttentionScratch& scratch) {
        const std::int64_t first_key = key_head * in.keys;
        std::fill_n(kernel.key_grad + (first_key * in.width), in.keys * in.width, 0.0F);
        std::fill_n(kernel.value_grad + (first_key * in.value_width), in.keys * in.value_width,
                    0.0F);
        for (std::int64_t head = key_head * in.group; head < (key_head + 1) * in.group; ++head) {
          for (std::int64_t first = 0; first < in.queries; first += tile_queries) {
            QueryBlock(in, head, first, scratch).backward(kernel);
          }
        }
      });
}

}  // namespace weft::kernels::cpu
