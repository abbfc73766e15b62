// Reductions. The order of a sum depends on its shape alone.

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/run.hpp"
#include "kernels/cpu/vector_math.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cpu {
namespace {

using Kind = Binary::Kind;

constexpr std::int64_t strip_width = 256;  // Columns that are reduced together.
constexpr std::int64_t chain_length = 16;  // Terms that are combined one after another.
constexpr std::int64_t partial_sums = 16;

template <Kind Op, class T>
void combine(T* into, const T* row, std::int64_t width) {
#pragma omp simd
  for (std::int64_t i = 0; i < width; ++i) into[i] = binary<Op>(into[i], row[i]);
}

/// Reduces one or more contiguous elements. Recursion halves the length, so it stays shallow.
template <Kind Op, class T>
T fold_run(const T* in, std::int64_t length) {  // NOLINT(misc-no-recursion)
  if (length > partial_sums * chain_length) {
    const std::int64_t half = length / (2 * partial_sums) * partial_sums;
    return binary<Op>(fold_run<Op>(in, half), fold_run<Op>(in + half, length - half));
  }
  T result = in[0];
  std::int64_t i = 1;
  if (length >= partial_sums) {
    std::array<T, partial_sums> partial;
    std::copy_n(in, partial_sums, partial.data());
    for (i = partial_sums; i + partial_sums <= length; i += partial_sums)
      combine<Op>(partial.data(), in + i, partial_sums);
    combine<Op>(partial.data(), partial.data() + 8, 8);
    combine<Op>(partial.data(), partial.data() + 4, 4);
    result = binary<Op>(binary<Op>(partial[0], partial[2]), binary<Op>(partial[1], partial[3]));
  }
  for (; i < length; ++i) result = binary<Op>(result, in[i]);
  return result;
}

/// Reduces one or more rows, `stride` apart and at most strip_width wide, to one.
template <Kind Op, class T>
void fold_rows(const T* in, std::int64_t length, std::int64_t stride,  // NOLINT(misc-no-recursion)
               std::int64_t width, T* out) {
  if (stride == 1) {
    *out = fold_run<Op>(in, length);
  } else if (length > chain_length) {
    const std::int64_t half = length / 2;
    std::array<T, strip_width> rest;
    fold_rows<Op>(in, half, stride, width, out);
    fold_rows<Op>(in + (half * stride), length - half, stride, width, rest.data());
    combine<Op>(out, rest.data(), width);
  } else {
    std::copy_n(in, width, out);
    for (std::int64_t j = 1; j < length; ++j) combine<Op>(out, in + (j * stride), width);
  }
}

/// Calls `body(offset in the input, offset in the reduced output, width)` for each strip.
template <class Body>
void for_each_strip(const Axis& axis, Host& host, const Body& body) {
  const std::int64_t strips = divide_up(axis.inner, strip_width);
  const std::int64_t cycles = axis.outer * axis.length * axis.inner / 4;
  parallel_for(host, axis.outer * strips, cycles, [&](Range tasks, int /*thread*/) {
    std::int64_t o = tasks.begin / strips;
    std::int64_t i = tasks.begin % strips * strip_width;
    for (std::int64_t left = tasks.size(); left > 0; --left) {
      body((o * axis.length * axis.inner) + i, (o * axis.inner) + i,
           std::min(strip_width, axis.inner - i));
      i += strip_width;
      if (i < axis.inner) continue;
      i = 0;
      ++o;
    }
  });
}

template <Kind Op, class T>
void fold(const Axis& axis, const T* in, T* out, Host& host) {
  for_each_strip(axis, host, [&](std::int64_t from, std::int64_t to, std::int64_t width) {
    fold_rows<Op>(in + from, axis.length, axis.inner, width, out + to);
  });
}

template <class T>
void argmax(const Axis& axis, const T* in, std::int64_t* out, Host& host) {
  for_each_strip(axis, host, [&](std::int64_t from, std::int64_t to, std::int64_t width) {
    for (std::int64_t i = 0; i < width; ++i) {
      const T* column = in + from + i;
      std::int64_t winner = 0;
      T best = column[0];
      for (std::int64_t j = 1; j < axis.length; ++j) {
        if (!beats(column[j * axis.inner], best)) continue;
        winner = j;
        best = column[j * axis.inner];
      }
      out[to + i] = winner;
    }
  });
}

template <class T>
void exponentiate(T* values, std::int64_t count) {
  run(Unary{Unary::Kind::exp, dtype_of<T>, count, values, values});
}

// Both forms of log-softmax subtract the maximum first and the logarithm second. Added to a large
// maximum, the logarithm would be lost to rounding.

template <class T>
void log_softmax_run(const T* in, T* out, std::int64_t length) {
  const T peak = fold_run<Kind::maximum>(in, length);
  for (std::int64_t j = 0; j < length; ++j) out[j] = in[j] - peak;
  exponentiate(out, length);
  const T log_sum = std::log(fold_run<Kind::add>(out, length));
  for (std::int64_t j = 0; j < length; ++j) out[j] = (in[j] - peak) - log_sum;
}

/// A long run of float32 takes three passes. A NaN never becomes the maximum, but spoils the sum.
void log_softmax_run(const float* in, float* out, std::int64_t length) {
  if (length < 4 * lanes) return log_softmax_run<float>(in, out, length);
  // The last vector may overlap the one before it.
  const auto for_each_vector = [&](const auto& body) {
    for (std::int64_t j = 0; j + lanes < length; j += lanes) body(load(in + j), out + j);
    body(load(in + length - lanes), out + length - lanes);
  };
  Floats peaks = load(in);
  for_each_vector([&](Floats x, float* /*to*/) { peaks = x > peaks ? x : peaks; });
  float peak = peaks[0];
  for (int i = 1; i < lanes; ++i) peak = std::max(peak, peaks[i]);
  for_each_vector([&](Floats x, float* to) { store(to, exp_of_negative(x - peak)); });
  const float log_sum = std::log(fold_run<Kind::add>(out, length));
  for_each_vector([&](Floats x, float* to) { store(to, (x - peak) - log_sum); });
}

template <class T>
void log_softmax_rows(const T* in, T* out, const Axis& axis, std::int64_t width) {
  const std::int64_t end = axis.length * axis.inner;
  std::array<T, strip_width> peak;
  fold_rows<Kind::maximum>(in, axis.length, axis.inner, width, peak.data());
  for (std::int64_t row = 0; row < end; row += axis.inner) {
    for (std::int64_t i = 0; i < width; ++i) out[row + i] = in[row + i] - peak[i];
    exponentiate(out + row, width);
  }
  std::array<T, strip_width> log_sum;
  fold_rows<Kind::add>(out, axis.length, axis.inner, width, log_sum.data());
  for (std::int64_t i = 0; i < width; ++i) log_sum[i] = std::log(log_sum[i]);
  for (std::int64_t row = 0; row < end; row += axis.inner) {
    for (std::int64_t i = 0; i < width; ++i) out[row + i] = (in[row + i] - peak[i]) - log_sum[i];
  }
}

}  // namespace

void run(const Reduce& kernel, Host& host) {
  const Axis& axis = kernel.axis;
  if (axis.length == 0) return run(Fill{kernel.dtype, axis.outer * axis.inner, 0, 0, kernel.out});
  with_type(kernel.dtype, [&]<class T>() {
    const auto* in = static_cast<const T*>(kernel.in);
    switch (kernel.kind) {
      case Reduce::Kind::sum: return fold<Kind::add>(axis, in, static_cast<T*>(kernel.out), host);
      case Reduce::Kind::max:
        return fold<Kind::maximum>(axis, in, static_cast<T*>(kernel.out), host);
      case Reduce::Kind::argmax:
        return argmax(axis, in, static_cast<std::int64_t*>(kernel.out), host);
    }
  });
}

void run(const LogSoftmax& kernel, Host& host) {
  const Axis& axis = kernel.axis;
  with_floating(kernel.dtype, [&]<class T>() {
    for_each_strip(axis, host, [&](std::int64_t offset, std::int64_t, std::int64_t width) {
      const T* in = static_cast<const T*>(kernel.in) + offset;
      T* out = static_cast<T*>(kernel.out) + offset;
      if (axis.inner == 1) return log_softmax_run(in, out, axis.length);
      log_softmax_rows(in, out, axis, width);
    });
  });
}

}  // namespace weft::kernels::cpu
