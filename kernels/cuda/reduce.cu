// Sums, maxima and log-softmax along an axis.

#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/cuda/lines.cuh"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"

namespace weft::kernels::cuda {
namespace {

template <class T>
struct Sum {
  /// With a wider total, a sum of float32 is rounded only once.
  using Value = std::conditional_t<std::floating_point<T>, double, T>;

  Axis axis;
  const T* in;
  T* out;

  __device__ static Value identity() { return 0; }
  __device__ static Value combine(Value a, Value b) { return binary<Binary::Kind::add>(a, b); }
  __device__ Value read(Index line, Index j) const { return in[offset_along(axis, line, j)]; }
  __device__ void write(Index line, Value total) const { out[line] = static_cast<T>(total); }
};

/// Finds the first of the greatest elements, and writes its value, or else its position.
template <class T>
struct Maximum {
  struct Value {
    T value;
    Index position;  ///< -1 for no element.
  };

  Axis axis;
  const T* in;
  T* values;
  Index* positions;

  __device__ static Value identity() { return {0, -1}; }
  __device__ static Value combine(Value a, Value b) {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    return sorts_before(true, a.value, a.position, b.value, b.position) ? a : b;
  }
  __device__ Value read(Index line, Index j) const { return {in[offset_along(axis, line, j)], j}; }
  __device__ void write(Index line, Value best) const {
    if (values != nullptr) {
      values[line] = best.value;
    } else {
      positions[line] = best.position;
    }
  }
};

/// Finds the maximum and the sum of exponentials in one pass, and writes the result in a second.
template <class T>
struct LogSoftmaxOfLine {
  struct Value {
    T peak;
    double sum;  ///< Of exp(x - peak).
  };
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  Axis axis;
  const T* in;
  T* out;

  __device__ static Value identity() { return {-infinity, 0}; }
  __device__ static Value combine(Value a, Value b) {
    const Value high = a.peak < b.peak ? b : a;
    const Value low = a.peak < b.peak ? a : b;
    if (low.peak == -infinity) return high;
    return {high.peak, high.sum + (low.sum * std::exp(low.peak - high.peak))};
  }
  __device__ Value read(Index line, Index j) const {
    const T x = in[offset_along(axis, line, j)];
    // NaN or infinity makes the whole line NaN.
    return x < infinity ? Value{x, 1} : Value{infinity, std::numeric_limits<double>::quiet_NaN()};
  }
  __device__ void write(Index /*line*/, Value /*total*/) const {}
  __device__ void apply(Index line, Value total, Positions own) const {
    const T log_sum = std::log(static_cast<T>(total.sum));
    for (Index j = own.first; j < own.end; j += own.step) {
      const Index at = offset_along(axis, line, j);
      // Subtract the maximum first. Added to a large maximum, the logarithm would be lost to
      // rounding.
      out[at] = (in[at] - total.peak) - log_sum;
    }
  }
};

}  // namespace

void run(const Reduce& kernel, const Queue& queue) {
  const Axis& axis = kernel.axis;
  const Lines lines = lines_along(axis);
  if (axis.length == 0) return run(Fill{kernel.dtype, lines.count, 0, 0, kernel.out}, queue);
  with_type(kernel.dtype, [&]<class T>() {
    const auto* in = static_cast<const T*>(kernel.in);
    auto* out = static_cast<T*>(kernel.out);
    switch (kernel.kind) {
      case Reduce::Kind::sum: return reduce_lines(queue, lines, Sum<T>{axis, in, out});
      case Reduce::Kind::max: return reduce_lines(queue, lines, Maximum<T>{axis, in, out, nullptr});
      case Reduce::Kind::argmax:
        return reduce_lines(queue, lines,
                            Maximum<T>{axis, in, nullptr, static_cast<Index*>(kernel.out)});
    }
  });
}

void run(const LogSoftmax& kernel, const Queue& queue) {
  with_floating(kernel.dtype, [&]<class T>() {
    reduce_lines(queue, lines_along(kernel.axis),
                 LogSoftmaxOfLine<T>{kernel.axis, static_cast<const T*>(kernel.in),
                                     static_cast<T*>(kernel.out)});
  });
}

}  // namespace weft::kernels::cuda
