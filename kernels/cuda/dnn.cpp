// Convolution by cuDNN. The algorithms are fixed, and not picked by timing or by the free memory,
// so a result depends only on the shapes. They are the implicit products of matrices, which are
// deterministic, and round no worse than a sum of products does, unlike FFT and Winograd.

#include "kernels/cuda/dnn.hpp"

#ifdef WEFT_HAS_CUDNN

#include <cudnn_v9.h>

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <limits>
#include <string>

#include "kernels/cuda/aligned.hpp"
#include "kernels/geometry.hpp"

namespace weft::kernels::cuda {
namespace {

constexpr std::size_t most_workspace_bytes = std::size_t{1} << 30U;

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(std::string("cuDNN failed: ") + cudnnGetErrorString(status));
}

/// Whether cuDNN took the arguments. Throws if it failed for another reason.
bool accepted(cudnnStatus_t status) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) return false;
  check(status);
  return true;
}

/// cuDNN takes no empty tensor, and counts lengths and elements in int.
bool fits_cudnn(const Convolution& conv) {
  const auto fits = [](std::initializer_list<Index> factors) {
    Index room = std::numeric_limits<int>::max();
    for (const Index factor : factors) room = factor > 0 ? room / factor : 0;
    return room > 0;
  };
  const Window& w = conv.window;
  for (const std::size_t d : {0, 1}) {
    if (!fits({w.in[d]}) || !fits({w.padding[d] + 1}) || !fits({w.stride[d]}) ||
        !fits({w.kernel[d], w.dilation[d]})) {
      return false;
    }
  }
  const Pair padded = padded_size(w);
  return fits({conv.batch, conv.in_channels, padded[0], padded[1]}) &&
         fits({conv.batch, conv.out_channels, w.out[0], w.out[1]}) &&
         fits({conv.out_channels, conv.in_channels / conv.groups, w.kernel[0], w.kernel[1]});
}

template <class Struct>
std::shared_ptr<Struct> create(cudnnStatus_t (*make)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* handle = nullptr;
  check(make(&handle));
  return {handle, destroy};
}

struct Descriptors {
  std::shared_ptr<cudnnTensorStruct> x =
      create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnTensorStruct> y =
      create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnFilterStruct> weight =
      create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> conv =
      create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);

  bool describe(const Convolution& c) const {
    const auto n = [](Index length) { return static_cast<int>(length); };
    const Window& w = c.window;
    // cuDNN's default would allow TF32. It has no bfloat16 products of float32 tensors, so TF32
    // serves for those too.
    const cudnnMathType_t math =
        c.precision == Precision::float32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
    return accepted(cudnnSetTensor4dDescriptor(x.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT,
                                               n(c.batch), n(c.in_channels), n(w.in[0]),
                                               n(w.in[1]))) &&
           accepted(cudnnSetTensor4dDescriptor(y.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT,
                                               n(c.batch), n(c.out_channels), n(w.out[0]),
                                               n(w.out[1]))) &&
           accepted(cudnnSetFilter4dDescriptor(weight.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
                                               n(c.out_channels), n(c.in_channels / c.groups),
                                               n(w.kernel[0]), n(w.kernel[1]))) &&
           accepted(cudnnSetConvolution2dDescriptor(
               conv.get(), n(w.padding[0]), n(w.padding[1]), n(w.stride[0]), n(w.stride[1]),
               n(w.dilation[0]), n(w.dilation[1]), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)) &&
           accepted(cudnnSetConvolutionGroupCount(conv.get(), n(c.groups))) &&
           accepted(cudnnSetConvolutionMathType(conv.get(), math));
  }
};

constexpr auto forward_algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto input_grad_algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto weight_grad_algorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

cudnnStatus_t workspace_size(cudnnHandle_t handle, const Descriptors& d, Dnn::Result result,
                             std::size_t* bytes) {
  if (result == Dnn::Result::y) {
    return cudnnGetConvolutionForwardWorkspaceSize(handle, d.x.get(), d.weight.get(), d.conv.get(),
                                                   d.y.get(), forward_algorithm, bytes);
  }
  if (result == Dnn::Result::x_grad) {
    return cudnnGetConvolutionBackwardDataWorkspaceSize(
        handle, d.weight.get(), d.y.get(), d.conv.get(), d.x.get(), input_grad_algorithm, bytes);
  }
  return cudnnGetConvolutionBackwardFilterWorkspaceSize(
      handle, d.x.get(), d.y.get(), d.conv.get(), d.weight.get(), weight_grad_algorithm, bytes);
}

cudnnStatus_t execute(cudnnHandle_t handle, const Descriptors& d, Dnn::Result result, void* x,
                      void* weight, void* y, void* workspace, std::size_t bytes) {
  const float alpha = 1;
  const float beta = 0;
  if (result == Dnn::Result::y) {
    return cudnnConvolutionForward(handle, &alpha, d.x.get(), x, d.weight.get(), weight,
                                   d.conv.get(), forward_algorithm, workspace, bytes, &beta,
                                   d.y.get(), y);
  }
  if (result == Dnn::Result::x_grad) {
    return cudnnConvolutionBackwardData(handle, &alpha, d.weight.get(), weight, d.y.get(), y,
                                        d.conv.get(), input_grad_algorithm, workspace, bytes, &beta,
                                        d.x.get(), x);
  }
  return cudnnConvolutionBackwardFilter(handle, &alpha, d.x.get(), x, d.y.get(), y, d.conv.get(),
                                        weight_grad_algorithm, workspace, bytes, &beta,
                                        d.weight.get(), weight);
}

}  // namespace

Dnn::Dnn() : handle_(create(cudnnCreate, cudnnDestroy)) {}

bool Dnn::convolve(const Queue& queue, const Convolution& conv, Result result, const void* x,
                   const void* weight, const void* y) {
  if (conv.dtype != DType::float32 || !fits_cudnn(conv)) return false;
  const Descriptors descriptors;
  std::size_t bytes = 0;
  if (!descriptors.describe(conv) ||
      !accepted(workspace_size(handle_.get(), descriptors, result, &bytes)) ||
      bytes > most_workspace_bytes) {
    return false;
  }
  // A graph reuses only scratch memory of equal size, so the sizes are few.
  const Memory workspace = queue.allocate(std::bit_ceil(bytes));

  const Window& w = conv.window;
  const auto operand = [&](const void* data, Index count, Result role) {
    return Aligned(queue, conv.dtype, count, data, role != result);
  };
  const Aligned images = operand(x, conv.batch * conv.in_channels * area(w.in), Result::x_grad);
  const Aligned filters =
      operand(weight, conv.out_channels * (conv.in_channels / conv.groups) * area(w.kernel),
              Result::weight_grad);
  const Aligned outputs = operand(y, conv.batch * conv.out_channels * area(w.out), Result::y);
  check(cudnnSetStream(handle_.get(), queue.stream));
  if (!accepted(execute(handle_.get(), descriptors, result, images.data(), filters.data(),
                        outputs.data(), workspace.get(), bytes))) {
    return false;
  }
  (result == Result::y ? outputs : result == Result::x_grad ? images : filters).copy_back();
  return true;
}

}  // namespace weft::kernels::cuda

#else

namespace weft::kernels::cuda {

Dnn::Dnn() = default;

bool Dnn::convolve(const Queue& /*queue*/, const Convolution& /*conv*/, Result /*result*/,
                   const void* /*x*/, const void* /*weight*/, const void* /*y*/) {
  return false;
}

}  // namespace weft::kernels::cuda

#endif
