#pragma once

// Turns CUDA's error codes into Errors, and wraps its handles in unique_ptr.

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <string>
#include <type_traits>
#include <weft/error.hpp>

#include "kernels/cuda_module.hpp"

namespace weft::kernels::cuda {

/// Whether CUDA refuses all further work of the process after this error. driver_types.h says so of
/// each but the last two, which mean that the GPU's memory or links are damaged.
constexpr bool is_sticky(cudaError_t status) {
  switch (status) {
    case cudaErrorAssert:
    case cudaErrorContained:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable: return true;
    default: return false;
  }
}

/// The first such error that a call has returned.
inline constinit std::atomic<cudaError_t> first_sticky_error = cudaSuccess;

/// Whether a CUDA call failed. Also clears CUDA's last error, which Thrust would otherwise mistake
/// for a failure of the thread's next launch.
inline bool failed(cudaError_t status) {
  if (status == cudaSuccess) return false;
  cudaGetLastError();
  cudaError_t none = cudaSuccess;
  if (is_sticky(status)) first_sticky_error.compare_exchange_strong(none, status);
  return true;
}

inline void check(cudaError_t status) {
  if (!failed(status)) return;
  const std::string text = cudaGetErrorString(status);
  throw Error(is_sticky(status) ? describe_sticky_error(text) : "CUDA failed: " + text);
}

/// The deleter for a CUDA handle. It ignores a failure, which means that the process is ending, or
/// that the next wait for the queue will fail too.
template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    failed(Destroy(handle));
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

/// Creates a stream on the current device. The stream never waits for the default stream, which
/// other libraries may use.
inline OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return OwnedStream(stream);
}

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// Creates an event on the current device. Waiting for it returns at once until it is recorded.
inline OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return OwnedEvent(event);
}

}  // namespace weft::kernels::cuda
