#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "kernels/cuda/for_each.cuh"
#include "tests/cuda/stand_in/gpu.hpp"

using weft::test::gpu::Task;

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

struct CUgraph_st {
  std::vector<Task> tasks;
  cudaStreamCaptureMode mode;
  bool spoilt = false;
};

struct CUgraphExec_st {
  std::vector<Task> tasks;
  int pending = 0;
};

struct CUstream_st {
  int device;
  std::deque<Task> queue;
  std::size_t finished = 0;
  std::optional<CUgraph_st> capture;

  std::size_t queued() const { return finished + queue.size(); }

  void run_until(std::size_t count) {
    for (; finished < count; ++finished, queue.pop_front()) queue.front()();
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::size_t position = 0;
};

struct CUmemPoolHandle_st {
  int device;
};

namespace weft::test::gpu {
namespace {

constexpr int device_count = 2;
constexpr std::size_t device_bytes = std::size_t{256} << 20U;
constexpr std::size_t queue_depth = 1024;

using Blocks = std::map<const std::byte*, std::size_t>;

struct Machine {
  std::recursive_mutex mutex;
  std::set<cudaStream_t> streams;
  Blocks device_blocks;
  Blocks pinned_blocks;
  std::array<std::size_t, device_count> used{};
  std::array<std::size_t, device_count> freeing{};
  std::array<std::size_t, device_count> reserved{};
  std::array<std::optional<CUmemPoolHandle_st>, device_count> pools;
};

/// Never destroyed, since tensors with static lifetime may outlive it.
Machine& machine = *new Machine;

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

/// Set while weft_count_launches() runs, when every allocation is `no_bytes`.
thread_local std::optional<int> launches;
alignas(256) std::byte no_bytes;

cudaError_t fail(cudaError_t status) {
  return last_error = status;
}

cudaError_t spoil(cudaStream_t stream) {
  stream->capture->spoilt = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

/// Allocation is among the calls that only a relaxed capture allows.
cudaError_t check_unsafe_call() {
  for (cudaStream_t stream : machine.streams) {
    if (stream->capture && stream->capture->mode != cudaStreamCaptureModeRelaxed) {
      return spoil(stream);
    }
  }
  return cudaSuccess;
}

bool within(const Blocks& blocks, const void* data, std::size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(data);
  auto block = blocks.upper_bound(begin);
  if (block == blocks.begin()) return false;
  --block;
  return begin + bytes <= block->first + block->second;
}

void* new_block(Blocks& blocks, std::size_t bytes) {
  void* block = nullptr;
  require(posix_memalign(&block, 256, bytes) == 0, "the host has room for the stand-in's memory");
  blocks[static_cast<std::byte*>(block)] = bytes;
  return std::memset(block, 0xFF, bytes);
}

std::size_t forget_block(Blocks& blocks, void* block) {
  const auto entry = blocks.extract(static_cast<std::byte*>(block));
  require(!entry.empty(), "only a live block is freed");
  return entry.mapped();
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  return std::unique_lock(machine.mutex);
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "a rule of the GPU's stand-in is broken: %s\n", rule);
  std::_Exit(EXIT_FAILURE);  // Boost.Test would catch an abort, and go on with the lock held.
}

bool on_device(const void* data, std::size_t bytes) {
  return launches || within(machine.device_blocks, data, bytes);
}

bool has_rounding_tensor_cores() {
  return current_device == 0;
}

int weft_count_launches(const std::function<void()>& work) {
  launches = 0;
  try {
    work();
  } catch (...) {
    launches.reset();
    throw;
  }
  return std::exchange(launches, std::nullopt).value();
}

cudaError_t enqueue(cudaStream_t stream, Task task) {
  require(machine.streams.contains(stream), "work goes to a live stream, never the default one");
  if (stream->device != current_device) return fail(cudaErrorInvalidResourceHandle);
  if (launches) {
    ++*launches;
  } else if (stream->capture) {
    if (stream->capture->spoilt) return fail(cudaErrorStreamCaptureInvalidated);
    stream->capture->tasks.push_back(std::move(task));
  } else {
    if (stream->queue.size() == queue_depth) stream->run_until(stream->finished + 1);
    stream->queue.push_back(std::move(task));
  }
  return cudaSuccess;
}

void synchronize_device() {
  for (cudaStream_t stream : machine.streams) {
    if (stream->device != current_device) continue;
    if (stream->capture) stream->capture->spoilt = true;
    stream->run_until(stream->queued());
  }
}

}  // namespace weft::test::gpu

using namespace weft::test::gpu;

void weft::kernels::cuda::for_each(const Queue& queue, Index count,
                                   std::function<void(Index)> body) {
  const auto held = lock();
  if (count == 0) return;
  enqueue(queue.stream, [count, body = std::move(body)] {
    // The odd threads upwards, then the even ones downwards.
    thrust::for_each_n(thrust::device, thrust::counting_iterator<Index>(0), count, [&](Index turn) {
      body(turn < count / 2 ? (2 * turn) + 1 : 2 * (count - 1 - turn));
    });
  });
  check(last_error);
}

// Errors and devices.

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorDevicesUnavailable: return "the device is busy or unavailable";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported: return "not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "a previous error during capture";
    default: return "invalid argument";
  }
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible != nullptr && std::string_view(visible).empty() ? 0 : device_count;
  return *count == 0 ? fail(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  if (device >= device_count) return fail(cudaErrorInvalidDevice);
  *prop = {.name = "a stand-in for tests", .totalGlobalMem = device_bytes, .major = 7, .minor = 5};
  if (device == 0) std::tie(prop->major, prop->minor) = std::pair(8, 0);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= device_count) return fail(cudaErrorInvalidDevice);
  if (!claim_gpus()) return fail(cudaErrorDevicesUnavailable);
  current_device = device;
  return cudaSuccess;
}

// Streams and events.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int flags) {
  const auto held = lock();
  require(flags == cudaStreamNonBlocking, "a stream is independent of the default one");
  *pStream = *machine.streams.insert(new CUstream_st{current_device}).first;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto held = lock();
  require(!stream->capture, "a capture is ended");
  stream->run_until(stream->queued());
  machine.streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  if (stream->capture) return spoil(stream);
  stream->run_until(stream->queued());
  return has_fault("illegal_address") ? fail(cudaErrorIllegalAddress) : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  require(!stream->capture, "an event that the host waits for is not captured");
  *event = {stream, stream->queued()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  if (event->stream != nullptr) event->stream->run_until(event->position);
  return cudaSuccess;
}

// Memory. A pool only counts what it would keep, so that AddressSanitizer sees each block's true
// size and life.

cudaError_t cudaMemPoolCreate(cudaMemPool_t* memPool, const cudaMemPoolProps* poolProps) {
  if (poolProps->allocType != cudaMemAllocationTypePinned ||
      poolProps->location.type != cudaMemLocationTypeDevice) {
    return fail(cudaErrorInvalidValue);
  }
  const auto held = lock();
  auto& pool = machine.pools.at(poolProps->location.id);
  require(!pool, "a device has one pool");
  *memPool = &pool.emplace(CUmemPoolHandle_st{poolProps->location.id});
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t memPool, std::size_t minBytesToKeep) {
  const auto held = lock();
  // A block whose free is still queued counts as in use.
  const std::size_t kept = machine.used[memPool->device] + machine.freeing[memPool->device];
  std::size_t& reserved = machine.reserved[memPool->device];
  reserved = std::min(reserved, std::max(kept, minBytesToKeep));
  return cudaSuccess;
}

std::size_t weft_reserved_bytes(int device) {
  const auto held = lock();
  return machine.reserved.at(device);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*memPool*/, cudaMemPoolAttr attr,
                                    void* /*value*/) {
  return attr == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : fail(cudaErrorInvalidValue);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t memPool, cudaMemPoolAttr attr, void* value) {
  const auto held = lock();
  const auto& bytes = attr == cudaMemPoolAttrReservedMemCurrent ? machine.reserved : machine.used;
  *static_cast<std::uint64_t*>(value) = bytes[memPool->device];
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const auto held = lock();
  *free = device_bytes - machine.reserved[current_device];
  *total = device_bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** ptr, std::size_t size, cudaMemPool_t memPool,
                                    cudaStream_t stream) {
  const auto held = lock();
  require(!stream->capture, "a graph allocates nothing");
  require(memPool->device == stream->device, "a pool serves its own device");
  if (const cudaError_t status = check_unsafe_call()) return status;
  if (launches) {
    *ptr = &no_bytes;
    return cudaSuccess;
  }
  std::size_t& used = machine.used[memPool->device];
  if (size > device_bytes - used) return fail(cudaErrorMemoryAllocation);
  used += size;
  machine.reserved[memPool->device] = std::max(machine.reserved[memPool->device], used);
  *ptr = size == 0 ? nullptr : new_block(machine.device_blocks, size);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* devPtr, cudaStream_t hStream) {
  const auto held = lock();
  require(!hStream->capture, "a graph frees nothing");
  if (devPtr == &no_bytes) return cudaSuccess;
  if (const cudaError_t status = check_unsafe_call()) return status;
  const std::size_t size = forget_block(machine.device_blocks, devPtr);
  machine.used[hStream->device] -= size;
  machine.freeing[hStream->device] += size;
  return enqueue(hStream, [devPtr, size, device = hStream->device] {
    machine.freeing[device] -= size;
    std::free(devPtr);
  });
}

cudaError_t cudaMallocHost(void** ptr, std::size_t size) {
  const auto held = lock();
  if (const cudaError_t status = check_unsafe_call()) return status;
  *ptr = new_block(machine.pinned_blocks, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  const auto held = lock();
  forget_block(machine.pinned_blocks, ptr);
  std::free(ptr);
  synchronize_device();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto held = lock();
  const bool up = kind == cudaMemcpyHostToDevice;
  require(up || kind == cudaMemcpyDeviceToHost, "a copy goes between the host and the device");
  require(within(machine.pinned_blocks, up ? src : dst, count), "a copy's host side is pinned");
  if (!on_device(up ? dst : src, count)) return fail(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memcpy(dst, src, count); });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  const auto held = lock();
  if (!on_device(devPtr, count)) return fail(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memset(devPtr, value, count); });
}

// Graphs.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto held = lock();
  if (stream->capture) return fail(cudaErrorIllegalState);
  stream->capture = {{}, mode};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const auto held = lock();
  std::optional<CUgraph_st> capture = std::exchange(stream->capture, std::nullopt);
  *pGraph = nullptr;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->spoilt) return fail(cudaErrorStreamCaptureInvalidated);
  *pGraph = new CUgraph_st(std::move(*capture));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *pGraphExec = new CUgraphExec_st{graph->tasks};
  if (has_fault("incomplete_graphs") && !graph->tasks.empty()) (*pGraphExec)->tasks.pop_back();
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  const auto held = lock();
  require(graphExec->pending == 0, "a graph outlives its launches");
  delete graphExec;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const auto held = lock();
  if (stream->capture) return spoil(stream);
  const cudaError_t status = enqueue(stream, [graphExec] {
    for (const Task& task : graphExec->tasks) task();
    --graphExec->pending;
  });
  if (status == cudaSuccess) ++graphExec->pending;
  return status;
}

// NOLINTEND(readability-identifier-naming)
