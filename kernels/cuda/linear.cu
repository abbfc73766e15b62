// Products, convolution and pooling.
//
// A convolution that cuDNN does not take is a product with its input unrolled (im2col). A "column"
// is one output pixel of one image. The unrolled input is [in_channels * taps, columns], and the
// output is worked on as [out_channels, columns]. Groups are then the product's batch.

#include <algorithm>
#include <limits>

#include "kernels/cuda/aligned.hpp"
#include "kernels/cuda/for_each.cuh"
#include "kernels/dispatch.hpp"
#include "kernels/element_math.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cuda {
namespace {

/// As Blas::multiply, but first aligns the operands, or converts them to bfloat16.
void multiply(const Queue& queue, Gemm gemm, bool accumulate) {
  const bool narrows = queue.blas.takes_bfloat16(gemm);
  const auto operand = [&](const void* data, Index count, Memory& narrowed) {
    if (!narrows) return Aligned(queue, gemm.dtype, count, data);
    narrowed = queue.allocate(count * size_of(DType::bfloat16));
    run(Cast{gemm.dtype, DType::bfloat16, count, data, narrowed.get()}, queue);
    return Aligned(queue, DType::bfloat16, count, narrowed.get());
  };
  Memory narrowed_a;
  Memory narrowed_b;
  const Aligned a = operand(gemm.a, gemm.batch * gemm.m * gemm.k, narrowed_a);
  const Aligned b = operand(gemm.b, gemm.batch * gemm.k * gemm.n, narrowed_b);
  const Aligned out(queue, gemm.dtype, gemm.batch * gemm.m * gemm.n, gemm.out, accumulate);
  gemm.a = a.data();
  gemm.b = b.data();
  gemm.out = out.data();
  queue.blas.multiply(gemm, accumulate, queue.stream);
  out.copy_back();
}

/// Along dimension `d`, the outputs whose window spans input position `in`. With dilation, a window
/// may span that position and have no tap on it.
constexpr Range outputs_over(const Window& window, std::size_t d, Index in) {
  const Index reach = (window.kernel[d] - 1) * window.dilation[d];
  return clip({0, window.out[d]}, reach - window.padding[d] - in, window.stride[d], reach + 1);
}

/// Along dimension `d`, the tap of output `out` that reads input position `in`, or -1. `out` must
/// be one of outputs_over().
constexpr Index tap_on(const Window& window, std::size_t d, Index out, Index in) {
  const Index distance = in - input_position(window, d, out, 0);
  return distance % window.dilation[d] == 0 ? distance / window.dilation[d] : -1;
}

/// A group's weight is a matrix of filters() rows and terms() columns.
constexpr Index filters(const Convolution& conv) {
  return conv.out_channels / conv.groups;
}
constexpr Index terms(const Convolution& conv) {
  return conv.in_channels / conv.groups * area(conv.window.kernel);
}

/// Calls `body(columns, room for the unrolled input, room for the output)` for each tile, in order.
template <class T, class Body>
void for_each_tile(const Queue& queue, const Convolution& conv, const Body& body) {
  const Index columns = conv.batch * area(conv.window.out);
  const Index rows = conv.groups * terms(conv);
  const Index width = std::clamp<Index>(tile_elements / (rows + conv.out_channels), 1, columns);
  const auto unrolled = queue.scratch<T>(rows * width);
  const auto output = queue.scratch<T>(conv.out_channels * width);
  for (Index begin = 0; begin < columns; begin += width) {
    body(Range{begin, std::min(begin + width, columns)}, unrolled.get(), output.get());
  }
}

template <class T>
void im2col(const Queue& queue, Convolution conv, Range tile, const T* x, T* unrolled) {
  for_each(queue, conv.groups * terms(conv) * tile.size(), [=] __device__(Index n) {
    const Window& window = conv.window;
    const Index column = tile.begin + (n % tile.size());
    const Index pixel = column % area(window.out);
    const Index term = n / tile.size();
    const Index tap = term % area(window.kernel);
    const Index plane =
        (column / area(window.out) * conv.in_channels) + (term / area(window.kernel));
    const Index i = input_position(window, 0, pixel / window.out[1], tap / window.kernel[1]);
    const Index j = input_position(window, 1, pixel % window.out[1], tap % window.kernel[1]);
    const bool inside = i >= 0 && i < window.in[0] && j >= 0 && j < window.in[1];
    unrolled[n] = inside ? x[(plane * area(window.in)) + (i * window.in[1]) + j] : T{0};
  });
}

/// The backward of im2col(), with one thread for each input element of the images that the tile
/// overlaps.
template <class T>
void col2im(const Queue& queue, Convolution conv, Range tile, const T* unrolled, T* x) {
  const Index pixels = area(conv.window.out);
  const Index image_size = conv.in_channels * area(conv.window.in);
  const Range images{tile.begin / pixels, ((tile.end - 1) / pixels) + 1};
  for_each(queue, images.size() * image_size, [=] __device__(Index n) {
    const Window& window = conv.window;
    const Index at = (images.begin * image_size) + n;
    const Index first_column = at / image_size * pixels;
    const Index first_term = n % image_size / area(window.in) * area(window.kernel);
    const Index i = n % area(window.in) / window.in[1];
    const Index j = n % window.in[1];
    const Range down = outputs_over(window, 0, i);
    const Range across = outputs_over(window, 1, j);
    T sum = first_column < tile.begin ? x[at] : T{0};  // An earlier tile began this image.
    for (Index p = down.begin; p < down.end; ++p) {
      const Index tap_i = tap_on(window, 0, p, i);
      for (Index q = across.begin; q < across.end && tap_i >= 0; ++q) {
        const Index tap_j = tap_on(window, 1, q, j);
        const Index column = first_column + (p * window.out[1]) + q;
        if (tap_j < 0 || column < tile.begin || column >= tile.end) continue;
        const Index term = first_term + (tap_i * window.kernel[1]) + tap_j;
        sum += unrolled[(term * tile.size()) + column - tile.begin];
      }
    }
    x[at] = sum;
  });
}

/// Where y keeps element `n` of a tile's output.
constexpr Index offset_in_y(const Convolution& conv, Range tile, Index n) {
  const Index pixels = area(conv.window.out);
  const Index column = tile.begin + (n % tile.size());
  return (((column / pixels * conv.out_channels) + (n / tile.size())) * pixels) + (column % pixels);
}

template <class T>
void read_output(const Queue& queue, Convolution conv, Range tile, const T* y, T* output) {
  for_each(queue, conv.out_channels * tile.size(),
           [=] __device__(Index n) { output[n] = y[offset_in_y(conv, tile, n)]; });
}

template <class T>
void write_output(const Queue& queue, Convolution conv, Range tile, const T* output, const T* bias,
                  T* y) {
  for_each(queue, conv.out_channels * tile.size(), [=] __device__(Index n) {
    y[offset_in_y(conv, tile, n)] = bias != nullptr ? output[n] + bias[n / tile.size()] : output[n];
  });
}

/// Where in its image the window of output `n` has its greatest element, or -1.
template <class T>
constexpr Index argmax_of(const Window& window, const T* x, Index n) {
  const Index pixel = n % area(window.out);
  return pooling_argmax(window, x + (n / area(window.out) * area(window.in)), pixel / window.out[1],
                        pixel % window.out[1]);
}

template <class T>
void max_pool(const MaxPool2d& kernel, const Queue& queue) {
  const Window window = kernel.window;
  const auto* x = static_cast<const T*>(kernel.x);
  auto* y = static_cast<T*>(kernel.y);
  for_each(queue, kernel.planes * area(window.out), [=] __device__(Index n) {
    const Index winner = argmax_of(window, x, n);
    y[n] = winner < 0 ? -std::numeric_limits<T>::infinity()
                      : x[(n / area(window.out) * area(window.in)) + winner];
  });
}

/// Windows may overlap, so each input element sums the gradients of the windows whose argmax it is.
template <class T>
void max_pool_grad(const MaxPool2dGrad& kernel, const Queue& queue) {
  const Window window = kernel.window;
  const auto* x = static_cast<const T*>(kernel.x);
  const auto* y_grad = static_cast<const T*>(kernel.y_grad);
  auto* x_grad = static_cast<T*>(kernel.x_grad);
  const auto scratch = queue.scratch<Index>(kernel.planes * area(window.out));
  Index* argmax = scratch.get();
  for_each(queue, kernel.planes * area(window.out),
           [=] __device__(Index n) { argmax[n] = argmax_of(window, x, n); });
  for_each(queue, kernel.planes * area(window.in), [=] __device__(Index n) {
    const Index pixel = n % area(window.in);
    const Range down = outputs_over(window, 0, pixel / window.in[1]);
    const Range across = outputs_over(window, 1, pixel % window.in[1]);
    T sum = 0;
    for (Index p = down.begin; p < down.end; ++p) {
      const Index row = (n / area(window.in) * area(window.out)) + (p * window.out[1]);
      for (Index q = across.begin; q < across.end; ++q) {
        if (argmax[row + q] == pixel) sum += y_grad[row + q];
      }
    }
    x_grad[n] = sum;
  });
}

}  // namespace

void run(const Gemm& kernel, const Queue& queue) {
  const Index rows = kernel.batch * kernel.m;
  if (kernel.bias != nullptr) {
    run(Copy{kernel.dtype, {2, {rows, kernel.n}}, {kernel.bias, {0, 1}}, kernel.out, {kernel.n, 1}},
        queue);
  } else if (kernel.k == 0) {
    run(Fill{kernel.dtype, rows * kernel.n, 0, 0, kernel.out}, queue);
  }
  if (kernel.k != 0) multiply(queue, kernel, kernel.bias != nullptr);
}

void run(const Conv2d& kernel, const Queue& queue) {
  const Convolution& conv = kernel.conv;
  if (queue.dnn.convolve(queue, conv, Dnn::Result::y, kernel.x, kernel.weight, kernel.y)) {
    if (kernel.bias == nullptr) return;
    const Index pixels = area(conv.window.out);
    return run(Binary{Binary::Kind::add,
                      conv.dtype,
                      {3, {conv.batch, conv.out_channels, pixels}},
                      {kernel.y, {conv.out_channels * pixels, pixels, 1}},
                      {kernel.bias, {0, 1, 0}},
                      kernel.y},
               queue);
  }
  with_floating(conv.dtype, [&]<class T>() {
    for_each_tile<T>(queue, conv, [&](Range tile, T* unrolled, T* output) {
      im2col(queue, conv, tile, static_cast<const T*>(kernel.x), unrolled);
      run(Gemm{conv.dtype, conv.groups, filters(conv), tile.size(), terms(conv), false, false,
               kernel.weight, unrolled, nullptr, output, conv.precision},
          queue);
      write_output(queue, conv, tile, output, static_cast<const T*>(kernel.bias),
                   static_cast<T*>(kernel.y));
    });
  });
}

void run(const Conv2dInputGrad& kernel, const Queue& queue) {
  const Convolution& conv = kernel.conv;
  if (queue.dnn.convolve(queue, conv, Dnn::Result::x_grad, kernel.x_grad, kernel.weight,
                         kernel.y_grad)) {
    return;
  }
  with_floating(conv.dtype, [&]<class T>() {
    for_each_tile<T>(queue, conv, [&](Range tile, T* unrolled, T* output) {
      read_output(queue, conv, tile, static_cast<const T*>(kernel.y_grad), output);
      run(Gemm{conv.dtype, conv.groups, terms(conv), tile.size(), filters(conv), true, false,
               kernel.weight, output, nullptr, unrolled, conv.precision},
          queue);
      col2im(queue, conv, tile, unrolled, static_cast<T*>(kernel.x_grad));
    });
  });
}

void run(const Conv2dWeightGrad& kernel, const Queue& queue) {
  const Convolution& conv = kernel.conv;
  if (conv.batch == 0) {
    return run(Fill{conv.dtype, conv.out_channels * terms(conv), 0, 0, kernel.weight_grad}, queue);
  }
  if (queue.dnn.convolve(queue, conv, Dnn::Result::weight_grad, kernel.x, kernel.weight_grad,
                         kernel.y_grad)) {
    return;
  }
  with_floating(conv.dtype, [&]<class T>() {
    for_each_tile<T>(queue, conv, [&](Range tile, T* unrolled, T* output) {
      im2col(queue, conv, tile, static_cast<const T*>(kernel.x), unrolled);
      read_output(queue, conv, tile, static_cast<const T*>(kernel.y_grad), output);
      multiply(queue,
               {conv.dtype, conv.groups, filters(conv), terms(conv), tile.size(), false, true,
                output, unrolled, nullptr, kernel.weight_grad, conv.precision},
               tile.begin > 0);
    });
  });
}

void run(const MaxPool2d& kernel, const Queue& queue) {
  with_floating(kernel.dtype, [&]<class T>() { max_pool<T>(kernel, queue); });
}

void run(const MaxPool2dGrad& kernel, const Queue& queue) {
  with_floating(kernel.dtype, [&]<class T>() { max_pool_grad<T>(kernel, queue); });
}

}  // namespace weft::kernels::cuda
