#pragma once

// Launches a loop whose iterations are independent: no shared memory, no barrier, and no sum by
// atomics. So a result never depends on timing, and the same loop can be tested on the host.

#include "kernels/cuda/run.hpp"

#ifdef __CUDACC__
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>
#else
#include <functional>
#endif

namespace weft::kernels::cuda {

#ifdef __CUDACC__

/// Queues `body(i)` for each i below `count`, in any order.
template <class Body>
void for_each(const Queue& queue, Index count, const Body& body) {
  try {
    thrust::for_each_n(thrust::cuda::par_nosync.on(queue.stream),
                       thrust::counting_iterator<Index>(0), count, body);
  } catch (const thrust::system_error& error) {
    check(static_cast<cudaError_t>(error.code().value()));
    throw;
  }
}

/// Sets a flag, and says whether it was clear.
__device__ inline bool claim(int* flag) {
  return atomicExch(flag, 1) == 0;
}

/// The most elements of scratch space that a convolution uses for one im2col tile.
inline constexpr Index tile_elements = Index{1} << 24;

#else

/// Defined by the tests' stand-in for a GPU.
void for_each(const Queue& queue, Index count, std::function<void(Index)> body);

inline bool claim(int* flag) {
  return std::exchange(*flag, 1) == 0;
}

/// Small, so that small tests span several tiles.
inline constexpr Index tile_elements = Index{1} << 13;

#endif

}  // namespace weft::kernels::cuda
