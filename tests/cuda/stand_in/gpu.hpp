#pragma once

// A stand-in for two GPUs, so that the CUDA back end's own sources can be tested without one. It
// defines the functions of CUDA's, cuBLAS's and cuDNN's headers that the back end calls, and is as
// unhelpful as their manuals allow:
//
// - Queued work runs as late as it can, and a kernel's threads run out of order.
// - New memory is full of NaN. Each block is a malloc of its own, which AddressSanitizer watches.
// - A stream takes launches only while its device is current.
// - A failure stays until cudaGetLastError, and fails the next launch, as it does in Thrust.
// - What a capture forbids fails, and spoils the capture.
// - What would be undefined or needlessly slow on a GPU ends the process.
//
// WEFT_STAND_IN_FAULT may name a file, whose first word is a fault to imitate from then on:
//
// - `incomplete_graphs`: a graph leaves out its last kernel.
// - `illegal_address`: every wait fails, as after a kernel that has crashed.
// - `exclusive_process`: only one of the processes that have this file may use a GPU.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <mutex>
#include <string_view>

namespace weft::test::gpu {

using Task = std::function<void()>;

/// Held by every call of CUDA's, and for those below.
std::unique_lock<std::recursive_mutex> lock();

/// Ends the process unless `condition` holds.
void require(bool condition, const char* rule);

/// Whether the bytes lie within one live block of device memory.
bool on_device(const void* data, std::size_t bytes);

/// Whether the current device has TF32 and bfloat16 products. GPU 0 has, and GPU 1 has not.
bool has_rounding_tensor_cores();

/// Adds to the stream's queue, or to its capture.
cudaError_t enqueue(cudaStream_t stream, Task task);

bool has_fault(std::string_view name);

/// Whether this process may use the GPUs, which it may not if another has them exclusively.
bool claim_gpus();

/// What a call that waits for the whole device does: it runs every queue, and spoils every capture.
void synchronize_device();

/// Calls `work`, and returns the number of kernels and library calls that it queues. None of them
/// runs. Meanwhile any address passes for device memory, and memory that is allocated has no bytes.
/// A test finds this function in the loaded module.
extern "C" int weft_count_launches(const std::function<void()>& work);

}  // namespace weft::test::gpu

/// For tests to look up: the memory that a device's pool holds, whether it is in use or not.
extern "C" std::size_t weft_reserved_bytes(int device);
