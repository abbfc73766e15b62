#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cpu {
namespace {

/// Calls `body(offset in the table, offset in the dense side, count)` for each run of elements
/// that share an index, in order.
template <class Body>
void for_each_run(const Axis& axis, const Indices& indices, const Body& body) {
  const std::int64_t count = indices.strides[2] == 0 ? axis.inner : 1;
  std::int64_t dense = 0;
  for (std::int64_t o = 0; o < axis.outer; ++o) {
    for (std::int64_t j = 0; j < indices.count; ++j) {
      for (std::int64_t i = 0; i < axis.inner; i += count, dense += count) {
        const std::int64_t index = index_at(indices, o, j, i);
        if (index < 0 || index >= axis.length) {
          throw Error("index " + std::to_string(index) +
                      " is out of range for a dimension of size " + std::to_string(axis.length));
        }
        body((((o * axis.length) + index) * axis.inner) + i, dense, count);
      }
    }
  }
}

/// Calls `body(Range)` for ranges of elements that cover the output's `rows` rows.
/// Every call reads all the indices, so there are several only if each index moves a long run.
template <class Body>
void for_some_rows(Host& host, const Axis& axis, const Indices& indices, std::int64_t rows,
                   const Body& body) {
  constexpr std::int64_t long_run = 256;
  if (indices.strides[2] != 0 || axis.inner < long_run) return body(Range{0, rows * axis.inner});
  for_each_run(axis, indices, [](auto...) {});  // A task must not throw.
  parallel_for(host, rows, axis.outer * indices.count * axis.inner / 4, [&](Range some, int) {
    body(Range{some.begin * axis.inner, some.end * axis.inner});
  });
}

}  // namespace

void run(const Gather& kernel, Host& host) {
  const Axis& axis = kernel.axis;
  with_stored_type(kernel.dtype, [&]<class T>() {
    const auto* table = static_cast<const T*>(kernel.table);
    auto* out = static_cast<T*>(kernel.out);
    for_some_rows(host, axis, kernel.indices, axis.outer * kernel.indices.count, [&](Range own) {
      for_each_run(axis, kernel.indices,
                   [&](std::int64_t from, std::int64_t to, std::int64_t count) {
                     if (to >= own.begin && to < own.end)
                       std::copy_n(table + from, count, out + to);
                   });
    });
  });
}

void run(const Scatter& kernel, Host& host) {
  const Axis& axis = kernel.axis;
  with_type(kernel.dtype, [&]<class T>() {
    const auto* in = static_cast<const T*>(kernel.in);
    auto* table = static_cast<T*>(kernel.table);
    for_some_rows(host, axis, kernel.indices, axis.outer * axis.length, [&](Range own) {
      if (kernel.start == nullptr) {
        std::fill_n(table + own.begin, own.size(), T{0});
      } else {
        std::copy_n(static_cast<const T*>(kernel.start) + own.begin, own.size(), table + own.begin);
      }
      for_each_run(axis, kernel.indices,
                   [&](std::int64_t to, std::int64_t from, std::int64_t count) {
                     if (to < own.begin || to >= own.end) return;
                     if (kernel.replaces) {
                       std::copy_n(in + from, count, table + to);
                       return;
                     }
                     for (std::int64_t i = 0; i < count; ++i) {
                       table[to + i] = binary<Binary::Kind::add>(table[to + i], in[from + i]);
                     }
                   });
    });
  });
}

void run(const Argsort& kernel) {
  const Axis& axis = kernel.axis;
  std::vector<std::int64_t> order(axis.length);
  with_type(kernel.dtype, [&]<class T>() {
    for (std::int64_t line = 0; line < axis.outer * axis.inner; ++line) {
      const std::int64_t first =
          (line / axis.inner * axis.length * axis.inner) + (line % axis.inner);
      const T* values = static_cast<const T*>(kernel.in) + first;
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](std::int64_t i, std::int64_t j) {
        return sorts_before(kernel.descending, values[i * axis.inner], i, values[j * axis.inner],
                            j);
      });
      for (std::int64_t j = 0; j < axis.length; ++j)
        kernel.out[first + (j * axis.inner)] = order[j];
    }
  });
}

}  // namespace weft::kernels::cpu
