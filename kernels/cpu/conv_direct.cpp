// Direct convolution. Sums are accumulated in a tile of registers: the items of one factor are the
// lanes of its vectors, and the items of the other factor are its rows. A "band" is a tile's width
// of lanes, and a "panel" is a tile's height of rows. Each position of the result visits only the
// pairs of positions inside the image, so padding costs nothing, and no window is ever copied.

#include "kernels/cpu/conv_direct.hpp"

#include "kernels/cpu/parallel.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr int tile_vectors = 2;
constexpr int tile_rows = std::min<int>(most_sums / tile_vectors, lanes);
constexpr std::int64_t band_width = tile_vectors * lanes;

/// The sum for one position is split by channel into slices of about this many products, which
/// keeps their operands in the L2 cache.
constexpr std::int64_t slice_products = 1024;
constexpr std::int64_t channels_per_task = 16;
constexpr std::int64_t slab_items = 32;
/// About how much of the input and the result one strip of a slab covers. With shorter vectors,
/// packing the weight for each strip costs more, so the strips are larger.
constexpr std::int64_t strip_floats = std::int64_t{1} << (lanes < 16 ? 21 : 19);
/// A task computes at least so many positions, and more of them where a tile is small.
constexpr std::int64_t least_positions = lanes < 16 ? 16 : 4;

/// Along one axis, the pairs of operand positions that contribute to one position of the result, as
/// an arithmetic sequence. The arrays are indexed by Position.
struct Pairs {
  std::int32_t count;
  std::array<std::int32_t, 3> first;
  std::array<std::int32_t, 3> step;
};

Pairs pairs_of(const Window& w, std::size_t d, Position kind, std::int64_t at) {
  const auto pairs = [&](std::int64_t count, Pair tap_and_output, Pair steps) {
    if (count == 0) return Pairs{};
    const auto [tap, output] = tap_and_output;
    const auto narrow = [](auto... n) { return std::array{static_cast<std::int32_t>(n)...}; };
    return Pairs{static_cast<std::int32_t>(count),
                 narrow(input_position(w, d, output, tap), tap, output),
                 narrow((steps[0] * w.dilation[d]) + (steps[1] * w.stride[d]), steps[0], steps[1])};
  };
  if (kind == Position::output) {
    const Range taps = taps_inside(w, d, at);
    return pairs(taps.size(), {taps.begin, at}, {1, 0});
  }
  if (kind == Position::tap) {
    const Range outputs = outputs_inside(w, d, {0, w.out[d]}, at);
    return pairs(outputs.size(), {at, outputs.begin}, {0, 1});
  }
  std::int64_t count = 0;
  Pair first{};
  Pair steps{};
  for (std::int64_t tap = 0; tap < w.kernel[d]; ++tap) {
    const std::int64_t reach = at - input_position(w, d, 0, tap);
    const std::int64_t output = reach / w.stride[d];
    if (reach < 0 || reach % w.stride[d] != 0 || output >= w.out[d]) continue;
    if (count == 0) first = {tap, output};
    if (++count == 2) steps = {tap - first[0], output - first[1]};
  }
  return pairs(count, first, steps);
}

/// The arguments of sum_tile(), which computes one position of the result for one panel and one
/// band.
struct Tile {
  struct Walk {
    const float* data;
    std::int64_t row_step;
    std::int64_t column_step;
  };

  std::int64_t rows;  ///< `rows` and `columns` count the pairs along each axis.
  std::int64_t columns;
  std::int64_t depth;
  Walk scalars;
  Walk vectors;
  const float* start;  ///< What the sums are added to, if anything.
  std::int64_t start_step;
  float* out;
  std::int64_t out_step;
};

template <int Rows, int Vectors>
void sum_tile(const Tile& tile) {
  std::array<Floats, std::size_t{Rows} * Vectors> sums;
#pragma GCC unroll 32
  for (Floats& sum : sums) sum = Floats{};
  for (std::int64_t y = 0; y < tile.rows; ++y) {
    for (std::int64_t x = 0; x < tile.columns; ++x) {
      const auto begin = [&](const Tile::Walk& walk) {
        return walk.data + (y * walk.row_step) + (x * walk.column_step);
      };
      const float* scalars = begin(tile.scalars);
      const float* vectors = begin(tile.vectors);
      const float* const end = scalars + (tile.depth * lanes);
      do {
#pragma GCC unroll 16
        for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
          for (int j = 0; j < Vectors; ++j) {
            Floats& sum = sums[(i * Vectors) + j];
            sum = multiply_add(splat(scalars[i]), load(vectors + (j * lanes)), sum);
          }
        }
        scalars += lanes;
        vectors += Vectors * lanes;
      } while (scalars != end);
    }
  }
  const float* const start = tile.start;
  const std::int64_t start_step = tile.start_step;
  float* const out = tile.out;
  const std::int64_t out_step = tile.out_step;
#pragma GCC unroll 32
  for (int s = 0; s < Rows * Vectors; ++s) {
    const std::int64_t lane = s % Vectors * lanes;
    if (start != nullptr) sums[s] += load(start + (s / Vectors * start_step) + lane);
    store(out + (s / Vectors * out_step) + lane, sums[s]);
  }
}

auto tile_function(std::int64_t rows, std::int64_t vectors) {
  static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&sum_tile<(I / tile_vectors) + 1, (I % tile_vectors) + 1>...};
  }(std::make_integer_sequence<int, tile_rows * tile_vectors>());
  return table[((rows - 1) * tile_vectors) + vectors - 1];
}

/// Estimates the fraction of peak throughput with `across` items in lanes and `down` items in rows.
double efficiency(std::int64_t across, std::int64_t down) {
  const std::int64_t vectors = divide_up(across, lanes);
  const std::int64_t sums = std::min<std::int64_t>(vectors, tile_vectors) * down;
  // With few accumulators, each multiply-add waits for the previous one. With a single vector,
  // every product needs a load.
  return static_cast<double>(across) / static_cast<double>(vectors * lanes) *
         std::min(1.0, static_cast<double>(sums) / 8) * (vectors == 1 ? 0.85 : 1.0);
}

/// Runs one Contraction: packs both factors, multiplies them tile by tile, and unpacks the result.
class Contractor {
 public:
  Contractor(const Contraction& work, Host& host)
      : work_(work),
        host_(host),
        swapped_(efficiency(work.b.planes.items, work.a.planes.items) >
                 efficiency(work.a.planes.items, work.b.planes.items)),
        lane_factor_(swapped_ ? work.b : work.a),
        row_factor_(swapped_ ? work.a : work.b),
        result_(swapped_ ? work.result.transposed() : work.result),
        size_{result_.size[0] * work.pool[0], result_.size[1] * work.pool[1]},
        vectors_(divide_up(result_.items, lanes)),
        bands_(divide_up(vectors_, tile_vectors)),
        panels_(divide_up(result_.channels, tile_rows)),
        plane_step_((area(size_) * band_width) + lanes) {
    const std::int64_t channels = lane_factor_.planes.channels;
    const Window& w = work.window;
    most_pairs_ = area(work.position == Position::tap ? w.out : w.kernel);
    slice_ = divide_up(channels, divide_up(channels * most_pairs_, slice_products));
  }

  std::size_t scratch_bytes() const { return bytes_of(buffer_sizes()); }

  void run(std::byte* scratch) {
    const auto buffers = split_buffers(scratch, buffer_sizes());
    pairs_ = reinterpret_cast<Pairs*>(buffers[0]);
    packed_vectors_ = buffers[1];
    packed_scalars_ = buffers[2];
    biases_ = work_.bias != nullptr ? buffers[3] : nullptr;
    sums_ = buffers[4];
    pooled_ = buffers[5];

    Pairs* next = pairs_;
    for (const std::size_t d : {0, 1}) {
      for (std::int64_t i = 0; i < size_[d]; ++i)
        *next++ = pairs_of(work_.window, d, work_.position, i);
    }
    if (biases_ != nullptr) spread_bias();
    const std::int64_t channels = lane_factor_.planes.channels;
    for (std::int64_t first = 0; first < channels; first += slice_) {
      const Range slice{first, std::min(first + slice_, channels)};
      pack(slice);
      multiply(slice);
    }
    unpack();
  }

 private:
  std::array<std::int64_t, 6> buffer_sizes() const {
    return {(size_[0] + size_[1]) * std::int64_t{sizeof(Pairs) / sizeof(float)},
            bands_ * area(lane_factor_.planes.size) * slice_ * band_width,
            panels_ * area(row_factor_.planes.size) * slice_ * lanes,
            work_.bias != nullptr ? bands_ * result_.channels * band_width : 0,
            bands_ * result_.channels * plane_step_,
            work_.argmax != nullptr ? host_.threads() * pooled_floats() * 2 : 0};
  }

  std::int64_t vectors_in(std::int64_t band) const {
    return std::min<std::int64_t>(tile_vectors, vectors_ - (band * tile_vectors));
  }

  /// Both packed factors are [band or panel, row, column, channel, lane].
  static Lanes packed(float* all, std::int64_t index, std::int64_t room, std::int64_t width,
                      Pair size, std::int64_t depth) {
    return {all + (index * area(size) * depth * room), width, size[1] * depth * width,
            depth * width};
  }

  Lanes band(std::int64_t index, std::int64_t depth) const {
    return packed(packed_vectors_, index, band_width, vectors_in(index) * lanes,
                  lane_factor_.planes.size, depth);
  }

  Lanes panel(std::int64_t index, std::int64_t depth) const {
    return packed(packed_scalars_, index, lanes, lanes, row_factor_.planes.size, depth);
  }

  float* sums(std::int64_t band, std::int64_t row) const {
    return sums_ + (((band * result_.channels) + row) * plane_step_);
  }

  void spread_bias() {
    for (std::int64_t v = 0; v < vectors_; ++v) {
      float* out =
          biases_ + (v / tile_vectors * result_.channels * band_width) + (v % tile_vectors * lanes);
      const std::int64_t count = std::min(lanes, result_.items - (v * lanes));
      for (std::int64_t row = 0; row < result_.channels; ++row) {
        store(out + (row * band_width),
              swapped_ ? load_first(work_.bias + (v * lanes), count) : splat(work_.bias[row]));
      }
    }
  }

  void pack(Range slice) {
    const std::int64_t depth = slice.size();
    const std::int64_t groups = divide_up(depth, channels_per_task);
    const std::int64_t elements =
        (vectors_ * area(lane_factor_.planes.size)) + (panels_ * area(row_factor_.planes.size));
    const auto body = [&](std::int64_t task) {
      const std::int64_t index = task / groups;
      const std::int64_t channel = task % groups * channels_per_task;
      const auto pack_items = [&](const Planes<const float>& from, Lanes to, std::int64_t lane) {
        to.data += (channel * to.channel_step) + lane;
        to_lanes(from.some_channels(slice.begin, depth).some_channels(channel, channels_per_task),
                 to);
      };
      if (index < vectors_) {
        pack_items(lane_factor_.planes.some_items(index * lanes, lanes),
                   band(index / tile_vectors, depth), index % tile_vectors * lanes);
      } else {
        const Range rows = part_of(result_.channels, panels_, index - vectors_);
        pack_items(row_factor_.planes.some_items(rows.begin, rows.size()),
                   panel(index - vectors_, depth), 0);
      }
    };
    parallel_for_each(host_, (vectors_ + panels_) * groups,
                      transpose_cycles(elements * depth * lanes), body);
  }

  /// Computes one slice of channels in parallel. Neighbouring positions share their operands, so
  /// each task takes several positions.
  void multiply(Range slice) {
    const std::int64_t positions = area(size_);
    const std::int64_t products = most_pairs_ * slice.size();
    const std::int64_t chunk = std::max(least_positions, slice_products / products);
    const std::int64_t chunks = divide_up(positions, chunk);
    parallel_for_each(host_, bands_ * chunks * panels_,
                      vectors_ * result_.channels * positions * products, [&](std::int64_t task) {
                        const std::int64_t first = task / panels_ % chunks * chunk;
                        multiply(slice, task / panels_ / chunks, task % panels_,
                                 {first, std::min(first + chunk, positions)});
                      });
  }

  void multiply(Range slice, std::int64_t band_index, std::int64_t panel_index, Range positions) {
    const Range rows = part_of(result_.channels, panels_, panel_index);
    const auto function = tile_function(rows.size(), vectors_in(band_index));
    const Lanes vectors = band(band_index, slice.size());
    const Lanes scalars = panel(panel_index, slice.size());
    const auto across = static_cast<std::size_t>(lane_factor_.position);
    const auto down = static_cast<std::size_t>(row_factor_.position);
    Tile tile{.out = sums(band_index, rows.begin) + (positions.begin * band_width),
              .out_step = plane_step_};
    if (biases_ != nullptr) {
      tile.start = biases_ + (((band_index * result_.channels) + rows.begin) * band_width);
    }
    tile.start_step = slice.begin == 0 ? band_width : plane_step_;

    std::int64_t y = positions.begin / size_[1];
    std::int64_t x = positions.begin % size_[1];
    // Copies, which the compiler need not read again after each call.
    const Pairs* const pairs = pairs_;
    const auto [height, width] = size_;
    for (std::int64_t left = positions.size(); left > 0; --left, tile.out += band_width) {
      const Pairs& high = pairs[y];
      const Pairs& wide = pairs[height + x];
      const auto walk = [&](const Lanes& all, std::size_t kind) {
        return Tile::Walk{
            all.data + (high.first[kind] * all.row_step) + (wide.first[kind] * all.column_step),
            high.step[kind] * all.row_step, wide.step[kind] * all.column_step};
      };
      const bool joined = wide.step[across] == 1 && wide.step[down] == 1;
      tile.rows = high.count;
      tile.columns = joined ? 1 : wide.count;
      tile.depth = slice.size() * (joined ? wide.count : 1);
      tile.scalars = walk(scalars, down);
      tile.vectors = walk(vectors, across);
      if (slice.begin != 0) tile.start = tile.out;
      function(tile);
      if (++x == width) {
        x = 0;
        ++y;
      }
    }
  }

  /// How many channels one task unpacks: enough to fill about four transposes of lanes x lanes.
  std::int64_t unpacked_together() const { return divide_up(4 * lanes, area(result_.size)); }
  std::int64_t pooled_floats() const { return unpacked_together() * area(result_.size) * lanes; }

  void unpack() {
    const std::int64_t together = unpacked_together();
    const std::int64_t groups = divide_up(result_.channels, together);
    const auto body = [&](Range tasks, int thread) {
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        const std::int64_t v = task / groups;
        const std::int64_t row = task % groups * together;
        const Lanes from{sums(v / tile_vectors, row) + (v % tile_vectors * lanes), plane_step_,
                         size_[1] * band_width, band_width};
        const Planes<float> to = result_.some_items(v * lanes, lanes).some_channels(row, together);
        if (work_.argmax == nullptr) {
          from_lanes(from, to);
        } else {
          pool(from, to, pooled_ + (thread * pooled_floats() * 2));
        }
      }
    };
    parallel_for(host_, vectors_ * groups,
                 transpose_cycles(vectors_ * lanes * result_.channels * area(size_)), body);
  }

  void pool(const Lanes& from, Planes<float> to, float* buffer) const {
    const auto [height, width] = to.size;
    const auto [tall, wide] = work_.pool;
    const Window& w = work_.window;
    const std::int64_t down = w.stride[0] * padded_size(w)[1];
    const std::int64_t right = w.stride[1];
    const std::int64_t row_step = from.row_step;
    const std::int64_t half = pooled_floats();
    float* out = buffer;
    for (std::int64_t channel = 0; channel < to.channels; ++channel) {
      const float* plane = from.data + (channel * from.channel_step);
      for (std::int64_t top = 0; top < height * tall; top += tall) {
        for (std::int64_t left = 0; left < width * wide; left += wide, out += lanes) {
          Floats best = load(plane + (top * row_step) + (left * band_width));
          Ints winner = Ints{} + static_cast<std::int32_t>((top * down) + (left * right));
          for (std::int64_t y = top, x = left + 1; y < top + tall; ++y, x = left) {
            for (; x < left + wide; ++x) {
              const Floats candidate = load(plane + (y * row_step) + (x * band_width));
              const auto place = static_cast<std::int32_t>((y * down) + (x * right));
              update_argmax(best, winner, candidate, Ints{} + place);
            }
          }
          store(out, best);
          store(out + half, winner);
        }
      }
    }
    Lanes pooled{buffer, height * width * lanes, width * lanes, lanes};
    from_lanes(pooled, to);
    // from_lanes() only moves bits, so it also works for the int32 argmax.
    pooled.data += half;
    to.data = reinterpret_cast<float*>(work_.argmax) + (to.data - result_.data);
    from_lanes(pooled, to);
  }

  const Contraction& work_;
  Host& host_;
  bool swapped_;
  Contraction::Factor lane_factor_;  ///< The factor whose items are lanes.
  Contraction::Factor row_factor_;   ///< The factor whose items are rows.
  Planes<float> result_;             ///< Its items are lanes, and its channels rows.
  Pair size_;                        ///< Of the result, before pooling.
  std::int64_t vectors_;
  std::int64_t bands_;   ///< Each is a tile's width of vectors.
  std::int64_t panels_;  ///< Each is a tile's height of rows.
  /// The distance between the planes of `sums_`. It is an odd number of vectors, to avoid cache-set
  /// conflicts.
  std::int64_t plane_step_;
  std::int64_t most_pairs_;
  std::int64_t slice_;
  Pairs* pairs_;  ///< For each row of the result, then for each column.
  float* packed_vectors_;
  float* packed_scalars_;
  float* biases_;  ///< [band, row, lane]
  float* sums_;    ///< [band, row, position, lane]
  float* pooled_;  ///< For each thread, pooled values and then their argmax.
};

/// The forward convolution of `count` rows of the result from `first` on, and the input rows that
/// it reads.
Contraction strip_of(const Contraction& work, std::int64_t first, std::int64_t count) {
  const Window& w = work.window;
  const std::int64_t top = input_position(w, 0, first, 0);
  const std::int64_t begin = std::clamp<std::int64_t>(top, 0, w.in[0] - 1);
  const std::int64_t end =
      std::clamp(input_position(w, 0, first + count - 1, w.kernel[0] - 1) + 1, begin + 1, w.in[0]);
  Contraction strip = work;
  strip.window.padding[0] = begin - top;
  strip.window.in[0] = strip.a.planes.size[0] = end - begin;
  strip.window.out[0] = strip.result.size[0] = count;
  strip.a.planes.data += begin * w.in[1];
  strip.result.data += first * w.out[1];
  return strip;
}

/// Cuts a forward convolution of large images into strips of rows, so that the packed input and the
/// sums are still in the cache when they are read. That changes no sum's order.
std::int64_t rows_per_strip(const Contraction& work) {
  const Window& w = work.window;
  const std::int64_t reach = ((w.kernel[0] - 1) * w.dilation[0]) + 1;
  if (work.position != Position::output || work.argmax != nullptr || w.padding[0] >= reach)
    return work.result.size[0];
  const std::int64_t row_floats = slab_items * ((work.a.planes.channels * w.stride[0] * w.in[1]) +
                                                (work.result.channels * w.out[1]));
  const std::int64_t weight_floats = work.result.channels * work.a.planes.channels * area(w.kernel);
  // Each strip packs the weight again, and the input rows that it shares with the next.
  const std::int64_t rows = std::max({std::max(strip_floats, 4 * weight_floats) / row_floats,
                                      2 * (reach - 1) / w.stride[0], std::int64_t{1}});
  return divide_up(w.out[0], divide_up(w.out[0], rows));
}

/// Calls `body` for each strip of a slab.
template <class Body>
void for_each_strip(const Contraction& slab, const Body& body) {
  const std::int64_t all = slab.result.size[0];
  const std::int64_t rows = rows_per_strip(slab);
  if (rows == all) return body(slab);
  for (std::int64_t first = 0; first < all; first += rows)
    body(strip_of(slab, first, std::min(rows, all - first)));
}

}  // namespace

double contraction_efficiency(std::int64_t a_items, std::int64_t b_items) {
  return std::max(efficiency(a_items, b_items), efficiency(b_items, a_items));
}

void contract(const Contraction& work, Host& host) {
  Contractor contractor(work, host);
  contractor.run(host.scratch(contractor.scratch_bytes()));
}

void contract_in_slabs(const Contraction& work, Host& host) {
  const std::int64_t slabs = divide_up(work.result.items, slab_items);
  const auto slab = [&](std::int64_t index) {
    const std::int64_t first = index * slab_items;
    Contraction part = work;
    part.a.planes = work.a.planes.some_items(first, slab_items);
    part.result = work.result.some_items(first, slab_items);
    if (part.argmax != nullptr) part.argmax += first * work.result.item_stride;
    return part;
  };
  // If the slabs divide evenly enough among the threads, each task is a whole slab, so that no data
  // moves between the cores' caches. Otherwise each slab in turn is computed in parallel.
  const std::int64_t threads = host.threads();
  if (work.result.items % (threads * slab_items) != 0 && slabs < 4 * threads) {
    for (std::int64_t i = 0; i < slabs; ++i) {
      for_each_strip(slab(i), [&](const Contraction& strip) { contract(strip, host); });
    }
    return;
  }
  SerialHost alone;
  std::size_t each = 0;
  for (const std::int64_t index : {std::int64_t{0}, slabs - 1}) {
    for_each_strip(slab(index), [&](const Contraction& strip) {
      each = std::max(each, Contractor(strip, alone).scratch_bytes());
    });
  }
  std::byte* const scratch = host.scratch(threads * each);
  const std::int64_t cycles = work.result.items * work.result.channels * area(work.result.size) *
                              work.b.planes.channels * area(work.window.kernel) / lanes;
  parallel_for(host, slabs, cycles, [&](Range tasks, int thread) {
    for (std::int64_t i = tasks.begin; i < tasks.end; ++i) {
      for_each_strip(slab(i), [&](const Contraction& strip) {
        Contractor(strip, alone).run(scratch + (thread * each));
      });
    }
  });
}

}  // namespace weft::kernels::cpu
