// Kernels that make, convert, move or combine single elements. The compiler vectorises their loops;
// `omp simd` tells it that an output which is also an input does no harm.

#include <algorithm>
#include <numeric>

#include "kernels/cpu/run.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cpu {
namespace {

/// Steps through a grid, one run of its innermost dimension at a time.
template <std::size_t N>
class Rows {
 public:
  Rows(const Grid& grid, const std::array<Extents, N>& strides)
      : layout_(merge_dimensions(grid, strides)), last_(layout_.grid.rank - 1) {}

  std::int64_t length() const { return layout_.grid.sizes[last_]; }
  std::int64_t stride(std::size_t operand) const { return layout_.strides[operand][last_]; }
  std::int64_t offset(std::size_t operand) const { return offsets_[operand]; }
  bool done() const { return done_; }

  void next() {
    for (int d = last_ - 1; d >= 0; --d) {
      const bool wraps = ++index_[d] == layout_.grid.sizes[d];
      const std::int64_t steps = wraps ? 1 - index_[d] : 1;
      for (std::size_t n = 0; n < N; ++n) offsets_[n] += steps * layout_.strides[n][d];
      if (!wraps) return;
      index_[d] = 0;
    }
    done_ = true;
  }

 private:
  Layout<N> layout_;
  int last_;
  Extents index_{};
  std::array<std::int64_t, N> offsets_{};
  bool done_ = false;
};

template <class To, class From>
void cast(const From* in, void* out, std::int64_t count) {
  std::transform(in, in + count, static_cast<To*>(out), [](From x) { return convert<To>(x); });
}

template <class T>
void copy_row(const T* in, std::int64_t in_stride, T* out, std::int64_t out_stride,
              std::int64_t count) {
  if (in_stride == 1 && out_stride == 1) {
    std::copy_n(in, count, out);
  } else if (in_stride == 0 && out_stride == 1) {
    std::fill_n(out, count, *in);
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i * out_stride] = in[i * in_stride];
  }
}

/// to[column, row] = from[row, column], a square of vectors at a time. The rows of both are dense.
void transpose_matrix(const float* from, std::int64_t from_stride, float* to,
                      std::int64_t to_stride, Pair size) {
  for (std::int64_t row = 0; row < size[0]; row += lanes) {
    const std::int64_t rows = std::min(lanes, size[0] - row);
    for (std::int64_t column = 0; column < size[1]; column += lanes) {
      const std::int64_t columns = std::min(lanes, size[1] - column);
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        square[i] =
            i < rows ? load_first(from + ((row + i) * from_stride) + column, columns) : Floats{};
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if (i < columns) store_first(to + ((column + i) * to_stride) + row, square[i], rows);
      }
    }
  }
}

/// Runs a Copy of float32 that exchanges its input's dense axis with its output's, as a permute to
/// or from channels last does. Returns false for any other.
bool copy_transposed(const Copy& kernel) {
  if (kernel.dtype != DType::float32) return false;
  auto [grid, strides] = merge_dimensions<2>(kernel.grid, {kernel.in.strides, kernel.out_strides});
  const int last = grid.rank - 1;
  const auto dense =
      std::find(strides[0].begin(), strides[0].begin() + last, 1) - strides[0].begin();
  if (dense == last || strides[0][last] <= 1 || strides[1][last] != 1) return false;
  const Pair size{grid.sizes[last], std::exchange(grid.sizes[dense], 1)};
  if (2 * std::min(size[0], size[1]) < lanes) return false;
  grid.sizes[last] = 1;
  for (Rows<2> rows(grid, strides); !rows.done(); rows.next()) {
    for (std::int64_t i = 0; i < rows.length(); ++i) {
      transpose_matrix(
          static_cast<const float*>(kernel.in.data) + rows.offset(0) + (i * rows.stride(0)),
          strides[0][last], static_cast<float*>(kernel.out) + rows.offset(1) + (i * rows.stride(1)),
          strides[1][dense], size);
    }
  }
  return true;
}

template <Binary::Kind Op, class T, class Out>
void binary_row(const T* a, std::int64_t a_stride, const T* b, std::int64_t b_stride, Out* out,
                std::int64_t count) {
  if (a_stride == 1 && b_stride == 1) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = binary<Op>(a[i], b[i]);
  } else if (a_stride == 1 && b_stride == 0) {
    const T scalar = *b;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = binary<Op>(a[i], scalar);
  } else if (a_stride == 0 && b_stride == 1) {
    const T scalar = *a;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = binary<Op>(scalar, b[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i] = binary<Op>(a[i * a_stride], b[i * b_stride]);
  }
}

template <class T>
void where_row(const std::uint8_t* condition, std::int64_t condition_stride, const T* a,
               std::int64_t a_stride, const T* b, std::int64_t b_stride, T* out,
               std::int64_t count) {
  const auto loop = [&](std::int64_t condition_step, std::int64_t a_step, std::int64_t b_step) {
    for (std::int64_t i = 0; i < count; ++i) {
      // Reading both sides leaves no branch to mispredict.
      const T yes = a[i * a_step];
      const T no = b[i * b_step];
      out[i] = condition[i * condition_step] != 0 ? yes : no;
    }
  };
  if (condition_stride == 1) {
    if (a_stride == 1 && b_stride == 1) return loop(1, 1, 1);
    if (a_stride == 1 && b_stride == 0) return loop(1, 1, 0);
    if (a_stride == 0 && b_stride == 1) return loop(1, 0, 1);
  }
  loop(condition_stride, a_stride, b_stride);
}

}  // namespace

void run(const Fill& kernel) {
  with_type(kernel.dtype, [&]<class T>() {
    std::fill_n(static_cast<T*>(kernel.out), kernel.count, fill_value<T>(kernel));
  });
}

void run(const Iota& kernel) {
  std::iota(kernel.out, kernel.out + kernel.count, std::int64_t{0});
}

void run(const Cast& kernel) {
  with_stored_type(kernel.from, [&]<class From>() {
    const auto* in = static_cast<const From*>(kernel.in);
    if (kernel.to == DType::boolean) return cast<bool>(in, kernel.out, kernel.count);
    with_stored_type(kernel.to, [&]<class To>() { cast<To>(in, kernel.out, kernel.count); });
  });
}

void run(const Copy& kernel) {
  if (copy_transposed(kernel)) return;
  Rows<2> rows(kernel.grid, {kernel.in.strides, kernel.out_strides});
  with_stored_type(kernel.dtype, [&]<class T>() {
    for (; !rows.done(); rows.next()) {
      copy_row(static_cast<const T*>(kernel.in.data) + rows.offset(0), rows.stride(0),
               static_cast<T*>(kernel.out) + rows.offset(1), rows.stride(1), rows.length());
    }
  });
}

void run(const Binary& kernel) {
  Rows<2> rows(kernel.grid, {kernel.a.strides, kernel.b.strides});
  with_type_and_kind(kernel.dtype, kernel.kind, [&]<class T, Binary::Kind Op>() {
    auto* out = static_cast<decltype(binary<Op>(T{}, T{}))*>(kernel.out);
    for (; !rows.done(); rows.next(), out += rows.length()) {
      binary_row<Op>(static_cast<const T*>(kernel.a.data) + rows.offset(0), rows.stride(0),
                     static_cast<const T*>(kernel.b.data) + rows.offset(1), rows.stride(1), out,
                     rows.length());
    }
  });
}

void run(const Where& kernel) {
  Rows<3> rows(kernel.grid, {kernel.condition.strides, kernel.a.strides, kernel.b.strides});
  const auto* condition = static_cast<const std::uint8_t*>(kernel.condition.data);
  with_type(kernel.dtype, [&]<class T>() {
    auto* out = static_cast<T*>(kernel.out);
    for (; !rows.done(); rows.next(), out += rows.length()) {
      where_row(condition + rows.offset(0), rows.stride(0),
                static_cast<const T*>(kernel.a.data) + rows.offset(1), rows.stride(1),
                static_cast<const T*>(kernel.b.data) + rows.offset(2), rows.stride(2), out,
                rows.length());
    }
  });
}

}  // namespace weft::kernels::cpu
