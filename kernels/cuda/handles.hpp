#pragma once

// Turns CUDA's error codes into Errors, and wraps its handles in unique_ptr.

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>
#include <weft/error.hpp>

namespace weft::kernels::cuda {

/// Whether a CUDA call failed. Also clears CUDA's last error, which Thrust would otherwise mistake
/// for a failure of the thread's next launch.
inline bool failed(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status != cudaSuccess;
}

inline void check(cudaError_t status) {
  if (failed(status)) throw Error(std::string("CUDA failed: ") + cudaGetErrorString(status));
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

}  // namespace weft::kernels::cuda
