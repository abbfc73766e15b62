// Kernels that make, convert, move or combine single elements, with a thread for each.
//
// nvcc allows no device lambda inside a generic one, so each loop has a function of its own.

#include "kernels/cuda/for_each.cuh"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"
#include "kernels/geometry.hpp"
#include "kernels/philox.hpp"

namespace weft::kernels::cuda {
namespace {

/// Finds the elements of N operands over a grid.
template <std::size_t N>
class Locator {
 public:
  Locator(const Grid& grid, const std::array<Extents, N>& strides)
      : layout_(merge_dimensions(grid, strides)) {}

  Index count() const {
    Index count = 1;
    for (int d = 0; d < layout_.grid.rank; ++d) count *= layout_.grid.sizes[d];
    return count;
  }

  /// Where each operand keeps the element at row-major position `i`.
  __device__ std::array<Index, N> operator()(Index i) const {
    std::array<Index, N> offsets{};
    // Fixed bounds let this unroll, which keeps the layout out of each thread's stack.
    for (int d = max_rank - 1; d > 0; --d) {
      if (d >= layout_.grid.rank) continue;
      const Index rest = i / layout_.grid.sizes[d];
      const Index position = i - (rest * layout_.grid.sizes[d]);
      for (std::size_t n = 0; n < N; ++n) offsets[n] += position * layout_.strides[n][d];
      i = rest;
    }
    for (std::size_t n = 0; n < N; ++n) offsets[n] += i * layout_.strides[n][0];
    return offsets;
  }

 private:
  Layout<N> layout_;
};

template <class T>
void fill(const Fill& kernel, const Queue& queue) {
  const T value = fill_value<T>(kernel);
  auto* out = static_cast<T*>(kernel.out);
  for_each(queue, kernel.count, [=] __device__(Index i) { out[i] = value; });
}

template <class T>
void uniform(const Uniform& kernel, const Queue& queue) {
  for_each(queue, kernel.count, [=] __device__(Index i) {
    const auto key = static_cast<std::uint64_t>(*kernel.key);
    const std::uint64_t at =
        kernel.is_window ? RowWindow(kernel.key + 1, kernel.count).position(i) : i;
    static_cast<T*>(kernel.out)[i] = std::same_as<T, float>
                                         ? uniform_float(key, kernel.stream, at)
                                         : uniform_double(key, kernel.stream, at);
  });
}

template <class To, class From>
void cast(const Cast& kernel, const Queue& queue) {
  const auto* in = static_cast<const From*>(kernel.in);
  auto* out = static_cast<To*>(kernel.out);
  for_each(queue, kernel.count, [=] __device__(Index i) { out[i] = convert<To>(in[i]); });
}

template <class T>
void copy(const Copy& kernel, const Queue& queue) {
  const Locator<2> locate(kernel.grid, {kernel.in.strides, kernel.out_strides});
  const auto* in = static_cast<const T*>(kernel.in.data);
  auto* out = static_cast<T*>(kernel.out);
  for_each(queue, locate.count(), [=] __device__(Index i) {
    const auto at = locate(i);
    out[at[1]] = in[at[0]];
  });
}

template <class T, Unary::Kind Op>
void apply(const Unary& kernel, const Queue& queue) {
  const auto* in = static_cast<const T*>(kernel.in);
  auto* out = static_cast<T*>(kernel.out);
  for_each(queue, kernel.count, [=] __device__(Index i) { out[i] = unary<Op>(in[i]); });
}

template <class T, Binary::Kind Op>
void combine(const Binary& kernel, const Queue& queue) {
  const Locator<2> locate(kernel.grid, {kernel.a.strides, kernel.b.strides});
  const auto* a = static_cast<const T*>(kernel.a.data);
  const auto* b = static_cast<const T*>(kernel.b.data);
  auto* out = static_cast<decltype(binary<Op>(T{}, T{}))*>(kernel.out);
  for_each(queue, locate.count(), [=] __device__(Index i) {
    const auto at = locate(i);
    out[i] = binary<Op>(a[at[0]], b[at[1]]);
  });
}

template <class T>
void choose(const Where& kernel, const Queue& queue) {
  const Locator<3> locate(kernel.grid,
                          {kernel.condition.strides, kernel.a.strides, kernel.b.strides});
  const auto* condition = static_cast<const std::uint8_t*>(kernel.condition.data);
  const auto* a = static_cast<const T*>(kernel.a.data);
  const auto* b = static_cast<const T*>(kernel.b.data);
  auto* out = static_cast<T*>(kernel.out);
  for_each(queue, locate.count(), [=] __device__(Index i) {
    const auto at = locate(i);
    out[i] = condition[at[0]] != 0 ? a[at[1]] : b[at[2]];
  });
}

}  // namespace

void run(const Fill& kernel, const Queue& queue) {
  with_type(kernel.dtype, [&]<class T>() { fill<T>(kernel, queue); });
}

void run(const Iota& kernel, const Queue& queue) {
  for_each(queue, kernel.count, [=] __device__(Index i) { kernel.out[i] = i; });
}

void run(const Uniform& kernel, const Queue& queue) {
  with_floating(kernel.dtype, [&]<class T>() { uniform<T>(kernel, queue); });
}

void run(const Cast& kernel, const Queue& queue) {
  with_stored_type(kernel.from, [&]<class From>() {
    if (kernel.to == DType::boolean) return cast<bool, From>(kernel, queue);
    with_stored_type(kernel.to, [&]<class To>() { cast<To, From>(kernel, queue); });
  });
}

void run(const Copy& kernel, const Queue& queue) {
  with_stored_type(kernel.dtype, [&]<class T>() { copy<T>(kernel, queue); });
}

void run(const Unary& kernel, const Queue& queue) {
  with_type_and_kind(kernel.dtype, kernel.kind,
                     [&]<class T, Unary::Kind Op>() { apply<T, Op>(kernel, queue); });
}

void run(const Binary& kernel, const Queue& queue) {
  with_type_and_kind(kernel.dtype, kernel.kind,
                     [&]<class T, Binary::Kind Op>() { combine<T, Op>(kernel, queue); });
}

void run(const Where& kernel, const Queue& queue) {
  with_type(kernel.dtype, [&]<class T>() { choose<T>(kernel, queue); });
}

}  // namespace weft::kernels::cuda
