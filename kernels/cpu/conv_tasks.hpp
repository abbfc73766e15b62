#pragma once

// How convolutions cut their work into parallel tasks, and the buffers of those tasks.

#include <numeric>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/simd.hpp"

namespace weft::kernels::cpu {

/// Rounds a number of floats up to whole vectors.
constexpr std::int64_t whole_vectors(std::int64_t floats) {
  return divide_up(floats, lanes) * lanes;
}

/// The same rectangle in each of several images. Its cells are numbered in that order.
struct Box {
  Range images;
  Range rows;
  Range columns;

  std::int64_t per_image() const { return rows.size() * columns.size(); }
  std::int64_t cells() const { return images.size() * per_image(); }
};

/// Cuts a batch into boxes of similar sizes, with at most `most` cells each. A box with several
/// rows has their whole width, and a box with several images has all of each. The first box is the
/// largest.
class Boxes {
 public:
  Boxes(std::int64_t images, Pair size, std::int64_t most) : all_{images, size[0], size[1]} {
    for (const int d : {2, 1, 0}) {
      parts_[d] = divide_up(all_[d], most);
      most = std::max<std::int64_t>(most / all_[d], 1);
    }
  }

  std::int64_t count() const { return parts_[0] * per_image(); }
  std::int64_t per_image() const { return parts_[1] * parts_[2]; }
  std::int64_t cells() const { return all_[0] * all_[1] * all_[2]; }

  Box operator[](std::int64_t i) const {
    return {part_of(all_[0], parts_[0], i / per_image()),
            part_of(all_[1], parts_[1], i / parts_[2] % parts_[1]),
            part_of(all_[2], parts_[2], i % parts_[2])};
  }

 private:
  std::array<std::int64_t, 3> all_;  ///< Images, rows and columns.
  std::array<std::int64_t, 3> parts_{};
};

/// Into how many pieces, up to `most`, to cut each of `tasks` so that all threads stay busy. The
/// pieces repeat some work, so they are as few as possible.
inline std::int64_t pieces_per_task(std::int64_t tasks, std::int64_t most, const Host& host) {
  const std::int64_t threads = host.threads();
  return tasks >= 4 * threads ? 1 : std::min(most, threads / std::gcd(tasks, threads));
}

/// A weight's gradient is summed over the batch in at most so many parts, which are added in order.
/// Their number never depends on the threads, so neither does the result.
inline constexpr std::int64_t most_partial_sums = 8;

/// One buffer that all threads share, and N more for each thread. Sizes count elements.
template <std::size_t N, class T = float>
class ThreadBuffers {
 public:
  ThreadBuffers(Host& host, std::int64_t shared, const std::array<std::int64_t, N>& sizes) {
    for (std::size_t i = 0; i < N; ++i) {
      offsets_[i] = whole_lines(shared) + each_;
      each_ += whole_lines(sizes[i]);
    }
    data_ = reinterpret_cast<T*>(
        host.scratch((whole_lines(shared) + (host.threads() * each_)) * sizeof(T)));
  }

  T* shared() const { return data_; }

  std::array<T*, N> of(int thread) const {
    std::array<T*, N> buffers;
    for (std::size_t i = 0; i < N; ++i) buffers[i] = data_ + (thread * each_) + offsets_[i];
    return buffers;
  }

 private:
  T* data_;
  std::array<std::int64_t, N> offsets_;
  std::int64_t each_ = 0;
};

/// Adds `parts` partial sums of `count` elements, which lie end to end, to `total` in order.
template <class T>
void add_parts(T* total, const T* partial, std::int64_t parts, std::int64_t count, Host& host) {
  constexpr std::int64_t piece = 1024;
  if (parts == 0) return;
  parallel_for_each(host, divide_up(count, piece), parts * count / 4, [&](std::int64_t task) {
    const std::int64_t end = std::min(count, (task + 1) * piece);
    for (std::int64_t part = 0; part < parts; ++part) {
#pragma omp simd
      for (std::int64_t i = task * piece; i < end; ++i) total[i] += partial[(part * count) + i];
    }
  });
}

}  // namespace weft::kernels::cpu
