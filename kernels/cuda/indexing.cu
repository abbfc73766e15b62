// Gather, scatter and sorting along one axis.

#include <algorithm>
#include <limits>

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

/// What Scatter does with one input, once its index has been checked.
template <class T>
constexpr T scattered(const Scatter& kernel, T element, Index o, Index j, Index i) {
  const Axis dense{kernel.axis.outer, kernel.indices.count, kernel.axis.inner};
  const T value = static_cast<const T*>(kernel.in)[offset_of(dense, o, j, i)];
  return kernel.replaces ? value : binary<Binary::Kind::add>(element, value);
}

/// For few indices: one thread goes through all those of a line.
template <class T>
void scatter_in_turn(const Scatter& kernel, const Queue& queue) {
  const Axis axis = kernel.axis;
  auto* table = static_cast<T*>(kernel.table);
  Fault* fault = queue.fault;
  for_each(queue, axis.outer * axis.inner, [=] __device__(Index n) {
    const Index o = n / axis.inner;
    const Index i = n % axis.inner;
    for (Index j = 0; j < kernel.indices.count; ++j) {
      const Index row = index_at(kernel.indices, o, j, i);
      if (!check_index(row, axis.length, fault)) continue;
      T& element = table[offset_of(axis, o, row, i)];
      element = scattered(kernel, element, o, j, i);
    }
  });
}

/// For many indices: a stable sort brings equal ones together, and one thread goes through each run
/// of them. Indices that lines share, as those of an embedding are, are sorted only once.
template <class T>
void scatter_sorted(const Scatter& kernel, const Queue& queue) {
  const Axis axis = kernel.axis;
  const Indices& indices = kernel.indices;
  const Axis dense{axis.outer, indices.count, axis.inner};
  const Axis distinct{indices.strides[0] == 0 ? 1 : axis.outer, indices.count,
                      indices.strides[2] == 0 ? 1 : axis.inner};
  const auto scratch = queue.scratch<Index>(2 * count_of(distinct));
  Index* rows = scratch.get();
  Index* order = rows + count_of(distinct);
  for_each(queue, count_of(distinct), [=] __device__(Index n) {
    const Position at = position_of(distinct, n);
    rows[n] = index_at(kernel.indices, at.o, at.j, at.i);
  });
  run(Argsort{DType::int64, distinct, false, rows, order}, queue);

  auto* table = static_cast<T*>(kernel.table);
  Fault* fault = queue.fault;
  for_each(queue, count_of(dense), [=] __device__(Index n) {
    const Position at = position_of(dense, n);
    const Index line =
        offset_of(distinct, distinct.outer == 1 ? 0 : at.o, 0, distinct.inner == 1 ? 0 : at.i);
    const auto position = [&](Index rank) { return order[line + (rank * distinct.inner)]; };
    const auto row_of = [&](Index rank) { return rows[line + (position(rank) * distinct.inner)]; };
    const Index row = row_of(at.j);
    if ((at.j > 0 && row_of(at.j - 1) == row) || !check_index(row, axis.length, fault)) return;
    T element = table[offset_of(axis, at.o, row, at.i)];
    for (Index rank = at.j; rank < dense.length && row_of(rank) == row; ++rank) {
      element = scattered(kernel, element, at.o, position(rank), at.i);
    }
    table[offset_of(axis, at.o, row, at.i)] = element;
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

void run(const Gather& kernel, const Queue& queue) {
  with_stored_type(kernel.dtype, [&]<class T>() { gather<T>(kernel, queue); });
}

void run(const Scatter& kernel, const Queue& queue) {
  constexpr Index few_indices = 64;
  const Index count = count_of(kernel.axis);
  if (kernel.start == nullptr) {
    run(Fill{kernel.dtype, count, 0, 0, kernel.table}, queue);
  } else {
    run(Copy{kernel.dtype, {1, {count}}, {kernel.start, {1}}, kernel.table, {1}}, queue);
  }
  with_type(kernel.dtype, [&]<class T>() {
    if (kernel.indices.count <= few_indices) return scatter_in_turn<T>(kernel, queue);
    scatter_sorted<T>(kernel, queue);
  });
}

void run(const Argsort& kernel, const Queue& queue) {
  with_type(kernel.dtype, [&]<class T>() { argsort<T>(kernel, queue); });
}

}  // namespace weft::kernels::cuda
