#pragma once

// Reduces each of many lines of elements to one value, as sums, softmax and norms do.
//
// Several threads, the line's lanes, each combine some of its elements, and then combine their
// results as a tree in shared memory. A block serves several short lines. If there are too few
// blocks to fill a GPU, a line is shared among several, and a second launch combines their results.
// The order of all this depends only on the shape.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/cuda/block.cuh"
#include "kernels/geometry.hpp"

namespace weft::kernels::cuda {

struct Lines {
  Index count;
  Index length;
  /// Whether a line's elements are neighbours in memory, as in rows. Otherwise neighbouring lines
  /// are, as columns are. This decides only which thread reads what.
  bool are_rows;
};

/// The lines of a tensor along an axis.
constexpr Lines lines_along(const Axis& axis) {
  return {axis.outer * axis.inner, axis.length, axis.inner == 1};
}

/// Where element `j` of one of those lines is.
constexpr Index offset_along(const Axis& axis, Index line, Index j) {
  return (((line / axis.inner * axis.length) + j) * axis.inner) + (line % axis.inner);
}

/// The positions in a line that one thread visits.
struct Positions {
  Index first;
  Index end;
  Index step;
};

template <class Reduction>
concept VisitsAgain = requires { &Reduction::apply; };

template <class Reduction>
struct LineWork {
  using Value = Reduction::Value;
  using Shared = std::array<Value, block_threads>;

  Reduction reduction;
  Lines lines;
  int lanes;                           ///< A power of two.
  Index blocks;                        ///< For each line, in this launch.
  Index parts;                         ///< The number of partial results of a line.
  Value* partials_out = nullptr;       ///< Set in the first of two launches.
  const Value* partials_in = nullptr;  ///< Set in the second.

  /// How far apart the threads of a line are.
  constexpr int lane_step() const { return lines.are_rows ? 1 : block_threads / lanes; }
  constexpr int lane_of(int thread) const { return thread / lane_step() % lanes; }
  constexpr Index line_of(Index block, int thread) const {
    const int in_block = block_threads / lanes;
    return (block / blocks * in_block) + (lines.are_rows ? thread / lanes : thread % in_block);
  }
  constexpr Positions positions_of(Index block, int thread) const {
    return {(block % blocks * lanes) + lane_of(thread), lines.length, blocks * lanes};
  }

  __device__ Value total_of_thread(Index block, int thread) const {
    const Index line = line_of(block, thread);
    Value total = Reduction::identity();
    if (line >= lines.count) return total;
    if (partials_in != nullptr) {
      for (Index part = lane_of(thread); part < parts; part += lanes) {
        total = Reduction::combine(total, partials_in[(line * parts) + part]);
      }
      return total;
    }
    const Positions own = positions_of(block, thread);
    for (Index j = own.first; j < own.end; j += own.step) {
      total = Reduction::combine(total, reduction.read(line, j));
    }
    return total;
  }

  __device__ void operator()(const Block<Shared>& block) const {
    block.phase([&](int thread, Shared& totals) {
      totals[thread] = total_of_thread(block.index(), thread);
    });
    for (int half = lanes / 2; half > 0; half /= 2) {
      block.phase([&](int thread, Shared& totals) {
        if (lane_of(thread) >= half) return;
        totals[thread] = Reduction::combine(totals[thread], totals[thread + (half * lane_step())]);
      });
    }
    block.phase([&](int thread, const Shared& totals) {
      const Index line = line_of(block.index(), thread);
      if (line >= lines.count) return;
      const int lane = lane_of(thread);
      const Index part = block.index() % blocks;
      const Value total = totals[thread - (lane * lane_step())];
      if (partials_out != nullptr) {
        if (lane == 0) partials_out[(line * parts) + part] = total;
        return;
      }
      if (lane == 0 && part == 0) reduction.write(line, total);
      if constexpr (VisitsAgain<Reduction>) {
        reduction.apply(line, total, positions_of(block.index(), thread));
      }
    });
  }
};

/// The number of threads of a block that share one line.
inline int lanes_for(const Lines& lines) {
  constexpr Index elements_per_thread = 8;
  const auto power_of_two = [](Index wanted, Index most) {
    return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min(wanted, most))));
  };
  const int enough = power_of_two(divide_up(lines.length, elements_per_thread), block_threads);
  // Where it can, a warp reads consecutive addresses.
  return lines.are_rows ? std::max(enough, power_of_two(lines.length, warp_threads))
                        : std::min(enough, block_threads / power_of_two(lines.count, warp_threads));
}

/// Queues a reduction of lines, none of them empty, in one or two launches. A Reduction has:
///
///     Value                          a trivial type
///     static identity()              the Value of no elements
///     static combine(a, b)           which must not depend on the order, but for rounding
///     read(line, j)                  the Value of one element
///     write(line, total)             called once for each line
///     apply(line, total, positions)  optional: visits the elements again, and may overwrite them
template <class Reduction>
void reduce_lines(const Queue& queue, const Lines& lines, const Reduction& reduction) {
  constexpr Index enough_blocks = 1024;
  constexpr Index least_per_thread = 32;
  const int lanes = lanes_for(lines);
  const Index groups = divide_up(lines.count, block_threads / lanes);
  // No thread of the second launch has more to combine than a thread of the first.
  const Index share = lanes * least_per_thread;
  const Index parts = std::min({enough_blocks / groups, lines.length / share, share});
  using Work = LineWork<Reduction>;
  if (parts <= 1) return for_each_block(queue, groups, Work{reduction, lines, lanes, 1, 1});

  const auto partials = queue.scratch<typename Reduction::Value>(lines.count * parts);
  for_each_block(queue, groups * parts,
                 Work{reduction, lines, lanes, parts, parts, partials.get(), nullptr});
  const Index blocks = VisitsAgain<Reduction> ? parts : 1;
  for_each_block(queue, groups * blocks,
                 Work{reduction, lines, lanes, blocks, parts, nullptr, partials.get()});
}

}  // namespace weft::kernels::cuda
