// Kernels that work along one axis: reductions, log-softmax, gather, scatter and sorting.

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/cuda/for_each.cuh"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cuda {
namespace {

/// An element's position in [outer, length, inner].
struct Position {
  Index o;
  Index j;
  Index i;
};

constexpr Index count_of(const Axis& axis) {
  return axis.outer * axis.length * axis.inner;
}

constexpr Position position_of(const Axis& axis, Index offset) {
  const Index row = offset / axis.inner;
  return {row / axis.length, row % axis.length, offset % axis.inner};
}

constexpr Index offset_of(const Axis& axis, Index o, Index j, Index i) {
  return (((o * axis.length) + j) * axis.inner) + i;
}

/// Reduces an axis to length 1 by repeated calls of `pass(from, in, to, out)`. In each pass,
/// element j of `to` combines the elements j, j + to.length, ... of `from`, so that neighbouring
/// threads read neighbouring memory.
template <class T, class Pass>
void in_passes(const Queue& queue, Axis from, const T* in, T* out, const Pass& pass) {
  constexpr Index terms_per_thread = 64;
  std::shared_ptr<T> partial;
  while (from.length > terms_per_thread) {
    const Axis to{from.outer, (from.length + terms_per_thread - 1) / terms_per_thread, from.inner};
    const std::shared_ptr<T> shorter = queue.scratch<T>(count_of(to));
    pass(from, in, to, shorter.get());
    partial = shorter;
    in = partial.get();
    from = to;
  }
  pass(from, in, Axis{from.outer, 1, from.inner}, out);
}

template <Binary::Kind Op, class T>
void fold_once(const Queue& queue, Axis from, const T* in, Axis to, T* out) {
  // With a wider total, a sum is rounded only once a pass.
  using Total = std::conditional_t<std::floating_point<T> && Op == Binary::Kind::add, double, T>;
  for_each(queue, count_of(to), [=] __device__(Index n) {
    const Position at = position_of(to, n);
    Total total = in[offset_of(from, at.o, at.j, at.i)];
    for (Index j = at.j + to.length; j < from.length; j += to.length) {
      total = binary<Op, Total>(total, in[offset_of(from, at.o, j, at.i)]);
    }
    out[n] = static_cast<T>(total);
  });
}

template <Binary::Kind Op, class T>
void fold(const Queue& queue, const Axis& axis, const T* in, T* out) {
  in_passes(queue, axis, in, out, [&](auto... pass) { fold_once<Op, T>(queue, pass...); });
}

/// One pass of argmax. Reduces `candidates`, the positions along `axis` where `values` may be
/// greatest, to fewer positions. Null `candidates` means all positions.
template <class T>
void argmax_once(const Queue& queue, Axis axis, const T* values, Axis from, const Index* candidates,
                 Axis to, Index* out) {
  for_each(queue, count_of(to), [=] __device__(Index n) {
    const Position at = position_of(to, n);
    Index winner = -1;
    T best = 0;
    for (Index j = at.j; j < from.length; j += to.length) {
      const Index candidate =
          candidates != nullptr ? candidates[offset_of(from, at.o, j, at.i)] : j;
      const T value = values[offset_of(axis, at.o, candidate, at.i)];
      if (winner < 0 || beats(value, best) || (candidate < winner && !beats(best, value))) {
        winner = candidate;
        best = value;
      }
    }
    out[n] = winner;
  });
}

template <class T>
void reduce(const Reduce& kernel, const Queue& queue) {
  const auto* in = static_cast<const T*>(kernel.in);
  switch (kernel.kind) {
    case Reduce::Kind::sum:
      return fold<Binary::Kind::add>(queue, kernel.axis, in, static_cast<T*>(kernel.out));
    case Reduce::Kind::max:
      return fold<Binary::Kind::maximum>(queue, kernel.axis, in, static_cast<T*>(kernel.out));
    case Reduce::Kind::argmax:
      return in_passes<Index>(queue, kernel.axis, nullptr, static_cast<Index*>(kernel.out),
                              [&](auto... pass) { argmax_once(queue, kernel.axis, in, pass...); });
  }
}

template <class T>
void log_softmax(const LogSoftmax& kernel, const Queue& queue) {
  const Axis axis = kernel.axis;
  const auto* in = static_cast<const T*>(kernel.in);
  auto* out = static_cast<T*>(kernel.out);
  const auto scratch = queue.scratch<T>(2 * axis.outer * axis.inner);
  T* peaks = scratch.get();
  T* sums = peaks + (axis.outer * axis.inner);

  fold<Binary::Kind::maximum>(queue, axis, in, peaks);
  for_each(queue, count_of(axis), [=] __device__(Index n) {
    const Position at = position_of(axis, n);
    out[n] = std::exp(in[n] - peaks[(at.o * axis.inner) + at.i]);
  });
  fold<Binary::Kind::add>(queue, axis, out, sums);
  for_each(queue, count_of(axis), [=] __device__(Index n) {
    const Position at = position_of(axis, n);
    const Index line = (at.o * axis.inner) + at.i;
    // Subtract the maximum first. Added to a large maximum, the logarithm would be lost to
    // rounding.
    out[n] = (in[n] - peaks[line]) - std::log(sums[line]);
  });
}

/// Whether an index is in range. If not, records it in `fault`, which the next wait for the queue
/// reports.
__device__ bool check_index(Index index, Index length, Fault* fault) {
  if (index >= 0 && index < length) return true;
  if (claim(&fault->raised)) {
    fault->index = index;
    fault->length = length;
  }
  return false;
}

template <class T>
void gather(const Gather& kernel, const Queue& queue) {
  const Axis dense{kernel.axis.outer, kernel.indices.count, kernel.axis.inner};
  const auto* table = static_cast<const T*>(kernel.table);
  Fault* fault = queue.fault;
  for_each(queue, count_of(dense), [=] __device__(Index n) {
    const Position at = position_of(dense, n);
    const Index index = index_at(kernel.indices, at.o, at.j, at.i);
    // The error is reported only once, so NaN marks the element for later readers. For the other
    // types quiet_NaN() is 0.
    static_cast<T*>(kernel.out)[n] = check_index(index, kernel.axis.length, fault)
                                         ? table[offset_of(kernel.axis, at.o, index, at.i)]
                                         : std::numeric_limits<T>::quiet_NaN();
  });
}

/// Each thread owns a range (a band) of positions along the axis, for one (outer, inner) pair. It
/// goes through all the indices of that pair in order, and adds the inputs whose index is in its
/// band.
template <class T>
void scatter_add(const Scatter& kernel, const Queue& queue) {
  constexpr Index enough_threads = Index{1} << 16;
  const Axis axis = kernel.axis;
  const Axis dense{axis.outer, kernel.indices.count, axis.inner};
  const Index width = std::min(axis.length, 1 + (count_of(axis) / enough_threads));
  const Axis bands{axis.outer, (axis.length + width - 1) / width, axis.inner};
  const auto* in = static_cast<const T*>(kernel.in);
  const auto* start = static_cast<const T*>(kernel.start);
  auto* table = static_cast<T*>(kernel.table);
  Fault* fault = queue.fault;
  for_each(queue, count_of(bands), [=] __device__(Index n) {
    const Position at = position_of(bands, n);
    const Index begin = at.j * width;
    const Index end = std::min(begin + width, axis.length);
    for (Index row = begin; row < end; ++row) {
      const Index offset = offset_of(axis, at.o, row, at.i);
      table[offset] = start != nullptr ? start[offset] : T{0};
    }
    for (Index j = 0; j < dense.length; ++j) {
      const Index row = index_at(kernel.indices, at.o, j, at.i);
      if (!check_index(row, axis.length, fault) || row < begin || row >= end) continue;
      T& element = table[offset_of(axis, at.o, row, at.i)];
      const T value = in[offset_of(dense, at.o, j, at.i)];
      element = kernel.replaces ? value : binary<Binary::Kind::add>(element, value);
    }
  });
}

/// One pass of a merge sort: joins each two neighbouring sorted runs of `width` positions. A thread
/// places one position, by a binary search in the other run.
template <class T>
void merge_runs(const Argsort& kernel, const Queue& queue, Index width, const Index* in,
                Index* out) {
  const Axis axis = kernel.axis;
  const auto* values = static_cast<const T*>(kernel.in);
  for_each(queue, count_of(axis), [=] __device__(Index n) {
    const Position at = position_of(axis, n);
    const Index own = in[n];
    const T value = values[offset_of(axis, at.o, own, at.i)];
    const Index other = std::min(((at.j / width) ^ 1) * width, axis.length);
    Index low = other;
    Index high = std::min(other + width, axis.length);
    while (low < high) {
      const Index middle = low + ((high - low) / 2);
      const Index rival = in[offset_of(axis, at.o, middle, at.i)];
      if (sorts_before(kernel.descending, values[offset_of(axis, at.o, rival, at.i)], rival, value,
                       own)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const Index pair = at.j / (2 * width) * (2 * width);
    out[offset_of(axis, at.o, pair + (at.j % width) + (low - other), at.i)] = own;
  });
}

template <class T>
void argsort(const Argsort& kernel, const Queue& queue) {
  const Axis axis = kernel.axis;
  const auto scratch = queue.scratch<Index>(count_of(axis));
  // The passes alternate between two buffers, and the last must write the output.
  Index* from = kernel.out;
  Index* to = scratch.get();
  for (Index width = 1; width < axis.length; width *= 2) std::swap(from, to);
  for_each(queue, count_of(axis), [=] __device__(Index n) { from[n] = position_of(axis, n).j; });
  for (Index width = 1; width < axis.length; width *= 2) {
    merge_runs<T>(kernel, queue, width, from, to);
    std::swap(from, to);
  }
}

}  // namespace

void run(const Reduce& kernel, const Queue& queue) {
  const Axis& axis = kernel.axis;
  if (axis.length == 0) {
    return run(Fill{kernel.dtype, axis.outer * axis.inner, 0, 0, kernel.out}, queue);
  }
  with_type(kernel.dtype, [&]<class T>() { reduce<T>(kernel, queue); });
}

void run(const LogSoftmax& kernel, const Queue& queue) {
  with_floating(kernel.dtype, [&]<class T>() { log_softmax<T>(kernel, queue); });
}

void run(const Gather& kernel, const Queue& queue) {
  with_stored_type(kernel.dtype, [&]<class T>() { gather<T>(kernel, queue); });
}

void run(const Scatter& kernel, const Queue& queue) {
  with_type(kernel.dtype, [&]<class T>() { scatter_add<T>(kernel, queue); });
}

void run(const Argsort& kernel, const Queue& queue) {
  with_type(kernel.dtype, [&]<class T>() { argsort<T>(kernel, queue); });
}

}  // namespace weft::kernels::cuda
