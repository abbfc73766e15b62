// Shares the element-wise kernels and copies among threads. Each thread runs the same kernel on a
// part of the elements.

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"

namespace weft::kernels::cpu {
namespace {

/// About how many elements these kernels process in a cycle.
constexpr std::int64_t elements_per_cycle = 4;

const void* advanced(const void* data, DType dtype, std::int64_t elements) {
  return static_cast<const std::byte*>(data) + (elements * size_of(dtype));
}

void* advanced(void* data, DType dtype, std::int64_t elements) {
  return static_cast<std::byte*>(data) + (elements * size_of(dtype));
}

/// Runs a kernel of `count` dense elements. `advance(kernel, n)` moves its pointers by n elements.
template <class Dense, class Advance>
void split_elements(const Dense& kernel, Host& host, const Advance& advance) {
  parallel_for_elements(host, kernel.count, kernel.count / elements_per_cycle, [&](Range range) {
    Dense part = kernel;
    part.count = range.size();
    advance(part, range.begin);
    run(part);
  });
}

/// Runs a kernel over a grid, split along its first axis that is longer than 1. `advance(kernel,
/// axis, n, elements)` moves its pointers by n positions of that axis, which hold so many elements.
template <class OverGrid, class Advance>
void split_grid(const OverGrid& kernel, Host& host, const Advance& advance) {
  const Grid& grid = kernel.grid;
  int axis = 0;
  while (axis < grid.rank && grid.sizes[axis] == 1) ++axis;
  if (axis == grid.rank) return run(kernel);
  std::int64_t each = 1;
  for (int d = axis + 1; d < grid.rank; ++d) each *= grid.sizes[d];
  const std::int64_t cycles = grid.sizes[axis] * each / elements_per_cycle;
  parallel_for(host, grid.sizes[axis], cycles, [&](Range range, int /*thread*/) {
    OverGrid part = kernel;
    part.grid.sizes[axis] = range.size();
    advance(part, axis, range.begin, range.begin * each);
    run(part);
  });
}

void advance_along(Strided& input, DType dtype, int axis, std::int64_t positions) {
  input.data = advanced(input.data, dtype, positions * input.strides[axis]);
}

}  // namespace

void run(const Fill& kernel, Host& host) {
  split_elements(kernel, host,
                 [](Fill& part, std::int64_t n) { part.out = advanced(part.out, part.dtype, n); });
}

void run(const Cast& kernel, Host& host) {
  split_elements(kernel, host, [](Cast& part, std::int64_t n) {
    part.in = advanced(part.in, part.from, n);
    part.out = advanced(part.out, part.to, n);
  });
}

void run(const Unary& kernel, Host& host) {
  split_elements(kernel, host, [](Unary& part, std::int64_t n) {
    part.in = advanced(part.in, part.dtype, n);
    part.out = advanced(part.out, part.dtype, n);
  });
}

void run(const Copy& kernel, Host& host) {
  split_grid(kernel, host, [](Copy& part, int axis, std::int64_t n, std::int64_t /*elements*/) {
    advance_along(part.in, part.dtype, axis, n);
    part.out = advanced(part.out, part.dtype, n * part.out_strides[axis]);
  });
}

void run(const Binary& kernel, Host& host) {
  split_grid(kernel, host, [](Binary& part, int axis, std::int64_t n, std::int64_t elements) {
    advance_along(part.a, part.dtype, axis, n);
    advance_along(part.b, part.dtype, axis, n);
    const bool compares = part.kind >= Binary::Kind::equal;
    part.out = advanced(part.out, compares ? DType::boolean : part.dtype, elements);
  });
}

void run(const Where& kernel, Host& host) {
  split_grid(kernel, host, [](Where& part, int axis, std::int64_t n, std::int64_t elements) {
    advance_along(part.condition, DType::boolean, axis, n);
    advance_along(part.a, part.dtype, axis, n);
    advance_along(part.b, part.dtype, axis, n);
    part.out = advanced(part.out, part.dtype, elements);
  });
}

}  // namespace weft::kernels::cpu
