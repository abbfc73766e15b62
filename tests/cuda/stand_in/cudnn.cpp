// cuDNN's convolutions. The real library may refuse a shape or want a vast workspace for it, so
// this one does each for some rare shapes: see `workspace_for` and `convolve`.

#include <cudnn_v9.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/cuda/tensor_core.cuh"
#include "tests/cuda/stand_in/gpu.hpp"

using namespace weft::test::gpu;

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  int n = 0;
  int c = 0;
  std::array<int, 2> sides{};

  std::size_t count() const { return std::size_t{1} * n * c * sides[0] * sides[1]; }
  int offset(int i, int channel, int row, int column) const {
    return (((((i * c) + channel) * sides[0]) + row) * sides[1]) + column;
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::array<int, 2> padding{};
  std::array<int, 2> stride{};
  std::array<int, 2> dilation{};
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

// NOLINTEND(readability-identifier-naming)

namespace {

/// The three tensors of a convolution, as indices.
enum Role : std::uint8_t { images, filters, outputs };

struct Problem {
  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnConvolutionStruct conv;
  cudnnTensorStruct y;

  bool fits() const {
    for (const std::size_t d : {0, 1}) {
      const int spare =
          x.sides[d] + (2 * conv.padding[d]) - ((w.sides[d] - 1) * conv.dilation[d]) - 1;
      if (spare < 0 || y.sides[d] != 1 + (spare / conv.stride[d])) return false;
    }
    return x.n == y.n && x.c == w.c * conv.groups && y.c == w.n && w.n % conv.groups == 0;
  }

  /// Calls `body(offsets)` for each multiplication.
  void for_each_product(const auto& body) const {
    for (int at = 0; std::cmp_less(at, y.count()); ++at) {
      const int pixel = at % (y.sides[0] * y.sides[1]);
      const int plane = at / (y.sides[0] * y.sides[1]);
      const int filter = plane % y.c;
      const int first_channel = filter / (y.c / conv.groups) * w.c;
      for (int tap = 0; tap < w.sides[0] * w.sides[1]; ++tap) {
        const std::array out{pixel / y.sides[1], pixel % y.sides[1]};
        const std::array taps{tap / w.sides[1], tap % w.sides[1]};
        const int row = (out[0] * conv.stride[0]) - conv.padding[0] + (taps[0] * conv.dilation[0]);
        const int column =
            (out[1] * conv.stride[1]) - conv.padding[1] + (taps[1] * conv.dilation[1]);
        if (row < 0 || row >= x.sides[0] || column < 0 || column >= x.sides[1]) continue;
        for (int channel = 0; channel < w.c; ++channel) {
          body(std::array{x.offset(plane / y.c, first_channel + channel, row, column),
                          w.offset(filter, channel, taps[0], taps[1]), at});
        }
      }
    }
  }
};

cudnnStatus_t workspace_for(const Problem& problem, bool is_deterministic, std::size_t* bytes) {
  require(is_deterministic, "a convolution's algorithm is deterministic, and a sum of products");
  if (!problem.fits()) return CUDNN_STATUS_BAD_PARAM;
  if (problem.conv.dilation[0] == 3) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  *bytes = problem.conv.dilation[1] == 3 ? std::size_t{1} << 40U : problem.x.count() - 1;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t convolve(cudnnHandle_t handle, const Problem& problem, bool is_deterministic,
                       Role result, std::array<const void*, 3> data, void* workspace,
                       std::size_t workspace_bytes, const void* alpha, const void* beta) {
  const auto held = lock();
  std::size_t needed = 0;
  if (const cudnnStatus_t status = workspace_for(problem, is_deterministic, &needed)) return status;
  if (problem.conv.groups == 3 && result == filters) return CUDNN_STATUS_NOT_SUPPORTED;
  require(workspace_bytes >= needed && on_device(workspace, workspace_bytes),
          "cuDNN has its workspace");
  require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
          "a convolution is not scaled");
  const std::array counts{problem.x.count(), problem.w.count(), problem.y.count()};
  for (const Role role : {images, filters, outputs}) {
    require(on_device(data[role], counts[role] * sizeof(float)),
            "a convolution's operands are in device memory");
    require(reinterpret_cast<std::uintptr_t>(data[role]) % 256 == 0,
            "operands are aligned alike, or the bits would differ");
  }
  const bool rounds = problem.conv.math != CUDNN_FMA_MATH && has_rounding_tensor_cores();
  const auto task = [=] {
    std::memset(workspace, 0xFF, workspace_bytes);
    const auto operand = [&](int role) {
      const auto* first = static_cast<const float*>(data[role]);
      std::vector<float> values(first, first + counts[role]);
      if (rounds)
        std::ranges::transform(values, values.begin(), weft::kernels::cuda::round_to_tf32);
      return values;
    };
    const int left = (result + 1) % 3;
    const int right = (result + 2) % 3;
    const std::vector<float> a = operand(left);
    const std::vector<float> b = operand(right);
    auto* out = static_cast<float*>(const_cast<void*>(data[result]));
    std::fill_n(out, counts[result], 0.0F);
    problem.for_each_product(
        [&](std::array<int, 3> at) { out[at[result]] += a[at[left]] * b[at[right]]; });
  };
  return enqueue(handle->stream, task) == cudaSuccess ? CUDNN_STATUS_SUCCESS
                                                      : CUDNN_STATUS_EXECUTION_FAILED;
}

template <class T>
cudnnStatus_t create(T** handle) {
  *handle = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T* handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t describe(cudnnTensorStruct& tensor, cudnnTensorFormat_t format, cudnnDataType_t type,
                       const cudnnTensorStruct& lengths) {
  require(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT, "a tensor is NCHW and float32");
  if (std::min({lengths.n, lengths.c, lengths.sides[0], lengths.sides[1]}) < 1)
    return CUDNN_STATUS_BAD_PARAM;
  tensor = lengths;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED"
                                                 : "CUDNN_STATUS_BAD_PARAM";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const auto held = lock();
  synchronize_device();
  return create(handle);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  const auto held = lock();
  synchronize_device();
  return destroy(handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensorDesc) {
  return create(tensorDesc);
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
  return destroy(tensorDesc);
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filterDesc) {
  return create(filterDesc);
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc) {
  return destroy(filterDesc);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convDesc) {
  return create(convDesc);
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc) {
  return destroy(convDesc);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                         int n, int c, int h, int w) {
  return describe(*tensorDesc, format, dataType, {n, c, {h, w}});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc,
                                         cudnnDataType_t dataType, cudnnTensorFormat_t format,
                                         int k, int c, int h, int w) {
  return describe(*filterDesc, format, dataType, {k, c, {h, w}});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convDesc, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType) {
  require(mode == CUDNN_CROSS_CORRELATION && computeType == CUDNN_DATA_FLOAT,
          "a filter is not flipped, and sums are float32");
  if (std::min(pad_h, pad_w) < 0 || std::min({u, v, dilation_h, dilation_w}) < 1)
    return CUDNN_STATUS_BAD_PARAM;
  *convDesc = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount) {
  convDesc->groups = groupCount;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc,
                                          cudnnMathType_t mathType) {
  require(mathType != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
          "float32 is never narrowed to float16");
  convDesc->math = mathType;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, std::size_t* sizeInBytes) {
  return workspace_for({*xDesc, *wDesc, *convDesc, *yDesc}, algo <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
                       sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc,
    cudnnConvolutionBwdDataAlgo_t algo, std::size_t* sizeInBytes) {
  return workspace_for({*dxDesc, *wDesc, *convDesc, *dyDesc},
                       algo == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, sizeInBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, std::size_t* sizeInBytes) {
  return workspace_for({*xDesc, *gradDesc, *convDesc, *dyDesc},
                       algo == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t xDesc, const void* x,
                                      cudnnFilterDescriptor_t wDesc, const void* w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void* workSpace,
                                      std::size_t workSpaceSizeInBytes, const void* beta,
                                      cudnnTensorDescriptor_t yDesc, void* y) {
  return convolve(handle, {*xDesc, *wDesc, *convDesc, *yDesc},
                  algo <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM, outputs, {x, w, y}, workSpace,
                  workSpaceSizeInBytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t wDesc, const void* w,
                                           cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void* workSpace,
                                           std::size_t workSpaceSizeInBytes, const void* beta,
                                           cudnnTensorDescriptor_t dxDesc, void* dx) {
  return convolve(handle, {*dxDesc, *wDesc, *convDesc, *dyDesc},
                  algo == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, images, {dx, w, dy}, workSpace,
                  workSpaceSizeInBytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t xDesc, const void* x,
                                             cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void* workSpace,
                                             std::size_t workSpaceSizeInBytes, const void* beta,
                                             cudnnFilterDescriptor_t dwDesc, void* dw) {
  return convolve(handle, {*xDesc, *dwDesc, *convDesc, *dyDesc},
                  algo == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, filters, {x, dw, dy}, workSpace,
                  workSpaceSizeInBytes, alpha, beta);
}

// NOLINTEND(readability-identifier-naming)
