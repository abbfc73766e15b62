#pragma once

// Launches a kernel whose threads cooperate, a block at a time, through shared memory.
//
// Such a kernel is a sequence of phases, with a barrier after each. Only a phase can reach shared
// memory, and within a phase no thread may read what another writes. The code between phases must
// do the same in every thread, and write no memory. A phase keeps results for a later one only in
// shared memory or in a PerThread. So the tests' host build can run the same source, by running the
// code between phases once, and each phase as a loop over the threads.

#include <array>
#include <cstring>
#include <limits>

#include "kernels/cuda/run.hpp"

#ifndef __CUDACC__
#include "kernels/cuda/for_each.cuh"
#endif

namespace weft::kernels::cuda {

inline constexpr int block_threads = 256;
inline constexpr int warp_threads = 32;

#ifdef __CUDACC__
inline constexpr bool runs_on_host = false;
#else
inline constexpr bool runs_on_host = true;
#endif

/// A variable of which each thread has its own, in registers.
template <class T>
class PerThread {
 public:
  __device__ explicit PerThread(const T& value = {}) {
    for (T& own : values_) own = value;
  }
  /// `thread` must be the calling thread.
  __device__ T& operator[](int thread) { return values_[runs_on_host ? thread : 0]; }

 private:
  std::array<T, runs_on_host ? block_threads : 1> values_;
};

template <class Shared>
class Block {
 public:
  __device__ Block(Index index, Shared& shared) : index_(index), shared_(shared) {}

  __device__ Index index() const { return index_; }

  /// Calls `body(thread, shared)` in each thread, and waits for them all.
  template <class Body>
  __device__ void phase(const Body& body) const {
#ifdef __CUDACC__
    body(static_cast<int>(threadIdx.x), shared_);
    __syncthreads();
#else
    // Neighbouring blocks run their threads in opposite orders, so that a missing barrier shows.
    for (int i = 0; i < block_threads; ++i) {
      body(index_ % 2 == 0 ? i : block_threads - 1 - i, shared_);
    }
#endif
  }

 private:
  Index index_;
  Shared& shared_;
};

#ifdef __CUDACC__

/// Registers are limited so that two blocks fit a multiprocessor. One can then compute while the
/// other waits for memory.
template <class Work>
__global__ void __launch_bounds__(block_threads, 2) run_block(const __grid_constant__ Work work) {
  __shared__ typename Work::Shared shared;
  work(Block<typename Work::Shared>(blockIdx.x, shared));
}

template <class Work>
void launch_blocks(const Queue& queue, Index count, const Work& work) {
  run_block<<<static_cast<unsigned>(count), block_threads, 0, queue.stream>>>(work);
  check(cudaGetLastError());
}

#else

template <class Work>
void launch_blocks(const Queue& queue, Index count, const Work& work) {
  for_each(queue, count, [work](Index index) {
    typename Work::Shared shared;
    std::memset(&shared, 0xFF, sizeof shared);  // NaN.
    work(Block<typename Work::Shared>(index, shared));
  });
}

#endif

/// Queues `work(block)` for `count` blocks, at least one, in any order. `Work::Shared` is the type
/// of a block's shared memory, which starts uninitialised.
template <class Work>
void for_each_block(const Queue& queue, Index count, const Work& work) {
  static_assert(sizeof(Work) <= 32'764, "CUDA's limit on a kernel's parameters");
  static_assert(sizeof(typename Work::Shared) <= 48 << 10, "CUDA's limit on static shared memory");
  if (count > std::numeric_limits<int>::max()) throw Error("a kernel has too many rows for a GPU");
  launch_blocks(queue, count, work);
}

}  // namespace weft::kernels::cuda
