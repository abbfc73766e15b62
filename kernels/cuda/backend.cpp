#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <variant>

#include "kernels/cuda/run.hpp"
#include "kernels/cuda_module.hpp"
#include "kernels/fused_kernels.hpp"

namespace weft::kernels::cuda {
namespace {

/// Creating or destroying a cuBLAS handle or pinned memory may synchronise the whole device, which
/// would break a graph capture on any of its streams. This mutex keeps those calls and captures
/// from overlapping.
std::recursive_mutex device_sync_mutex;

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  return properties;
}

/// The workspace has the size that cuBLAS's manual recommends.
Blas make_blas(Heap& heap, const cudaDeviceProp& properties) {
  const std::size_t bytes = std::size_t{properties.major >= 9 ? 32U : 4U} << 20U;
  return {heap.allocate(bytes), bytes, properties};
}

class CudaBackend final : public Backend, public std::enable_shared_from_this<CudaBackend> {
 public:
  /// The device must be current.
  CudaBackend(Device device, const cudaDeviceProp& properties)
      : device_(device),
        name_(properties.name),
        heap_(std::make_shared<Heap>(device, properties.totalGlobalMem)),
        staging_(heap_->stream()),
        blas_(make_blas(*heap_, properties)),
        fault_(heap_->allocate(sizeof(Fault))),
        queue_{heap_->stream(), *heap_, nullptr,
               blas_,           dnn_,   reinterpret_cast<Fault*>(fault_.get())} {
    clear_fault();
  }

  ~CudaBackend() override { finish(); }

  Device device() const override { return device_; }
  std::string description() const override { return name_; }

  Memory allocate(std::size_t bytes) override {
    const auto lock = enter();
    return queue_.allocate(bytes);
  }

  std::size_t free_bytes() override {
    const auto lock = enter();
    return heap_->free_bytes();
  }

  void upload(void* to, const void* host, std::size_t bytes) override {
    const auto lock = enter_outside_recording();
    for (std::size_t done = 0; done < bytes; done += Staging::half_bytes) {
      const std::size_t size = std::min(bytes - done, Staging::half_bytes);
      std::byte* staged = staging_.take(size);
      std::memcpy(staged, static_cast<const std::byte*>(host) + done, size);
      check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, size,
                            cudaMemcpyHostToDevice, heap_->stream()));
    }
  }

  void download(void* host, const void* from, std::size_t bytes) override {
    const auto lock = enter_outside_recording();
    if (bytes == 0) wait();
    for (std::size_t done = 0; done < bytes; done += Staging::half_bytes) {
      const std::size_t size = std::min(bytes - done, Staging::half_bytes);
      const std::byte* staged = stage(static_cast<const std::byte*>(from) + done, size);
      wait();
      std::memcpy(static_cast<std::byte*>(host) + done, staged, size);
    }
  }

  void launch(const Kernel& kernel) override {
    const auto lock = enter();
    std::visit([&](const auto& work) { run(work, queue_); }, kernel);
  }

  void launch_chains(std::span<const FusedElementwise> chains) override {
    const auto lock = enter();
    run(chains, queue_);
  }

  void synchronize() override {
    const auto lock = enter_outside_recording();
    wait();
  }

  void trim() override { heap_->trim(); }

  std::function<void()> record(std::function<void()> work) override {
    const auto recording = std::make_shared<Recording>(shared_from_this(), std::move(work));
    const auto lock = enter_outside_recording();
    recording->arena = arena_.lock();
    if (!recording->arena) arena_ = recording->arena = std::make_shared<Arena>();
    const auto graph = capture(*recording);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0));
    recording->executable.reset(executable);
    return [recording] { recording->backend->replay(*recording); };
  }

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;
  using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

  struct Recording {
    Recording(std::shared_ptr<CudaBackend> owner, std::function<void()> source)
        : backend(std::move(owner)), work(std::move(source)) {}
    ~Recording() { backend->finish(); }

    std::shared_ptr<CudaBackend> backend;
    std::function<void()> work;  ///< Keeps alive the existing memory that the graph uses.
    std::shared_ptr<Arena> arena;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  };

  Lock enter() {
    Lock lock(mutex_);
    check(cudaSetDevice(device_.index));
    return lock;
  }

  Lock enter_outside_recording() {
    Lock lock = enter();
    if (queue_.arena != nullptr) throw Error("recorded work may only allocate and launch");
    return lock;
  }

  /// Queues a copy into pinned memory.
  const std::byte* stage(const void* from, std::size_t bytes) {
    std::byte* staged = staging_.take(bytes);
    check(cudaMemcpyAsync(staged, from, bytes, cudaMemcpyDeviceToHost, heap_->stream()));
    return staged;
  }

  void clear_fault() { check(cudaMemsetAsync(fault_.get(), 0, sizeof(Fault), heap_->stream())); }

  void wait() {
    const std::byte* staged = stage(fault_.get(), sizeof(Fault));
    check(cudaStreamSynchronize(heap_->stream()));
    Fault fault{};
    std::memcpy(&fault, staged, sizeof fault);
    if (fault.raised == 0) return;
    clear_fault();
    throw Error("index " + std::to_string(fault.index) +
                " is out of range for a dimension of size " + std::to_string(fault.length) +
                ", in an earlier op on " + to_string(device_));
  }

  /// Waits for the queue. Called before destroying something that queued work may use.
  void finish() noexcept {
    failed(cudaSetDevice(device_.index));
    failed(cudaStreamSynchronize(heap_->stream()));
  }

  /// Captures a CUDA graph on a separate stream, so that memory can still be allocated and freed on
  /// the heap's stream. Only the relaxed capture mode allows that, and it also does not restrict
  /// other threads.
  Graph capture(Recording& recording) {
    const std::scoped_lock lock(device_sync_mutex);
    check(cudaStreamBeginCapture(capture_stream_.get(), cudaStreamCaptureModeRelaxed));
    queue_.stream = capture_stream_.get();
    queue_.arena = recording.arena.get();
    std::exception_ptr error;
    try {
      recording.work();
    } catch (...) {
      error = std::current_exception();
    }
    queue_.stream = heap_->stream();
    queue_.arena = nullptr;
    cudaGraph_t handle = nullptr;
    const cudaError_t status = cudaStreamEndCapture(capture_stream_.get(), &handle);
    Graph graph(failed(status) ? nullptr : handle);
    if (error) std::rethrow_exception(error);
    check(status);
    return graph;
  }

  /// Queues the graph, and waits for the one before it. The host can still prepare a training step
  /// while the GPU runs the last. But it gets no further ahead, so it can time the steps, report
  /// its progress and stop.
  void replay(const Recording& recording) {
    const auto lock = enter_outside_recording();
    check(cudaGraphLaunch(recording.executable.get(), heap_->stream()));
    std::swap(last_replay_, earlier_replay_);
    check(cudaEventRecord(last_replay_.get(), heap_->stream()));
    check(cudaEventSynchronize(earlier_replay_.get()));
  }

  Device device_;
  std::string name_;
  std::recursive_mutex mutex_;  // Recursive: recorded work calls this back end.
  std::shared_ptr<Heap> heap_;
  OwnedStream capture_stream_ = make_stream();
  OwnedEvent last_replay_ = make_event();
  OwnedEvent earlier_replay_ = make_event();
  std::weak_ptr<Arena> arena_;  ///< Lives as long as any recording.
  Staging staging_;
  Blas blas_;
  Dnn dnn_;
  Memory fault_;
  Queue queue_;
};

int count_gpus() {
  int version = 0;
  check(cudaDriverGetVersion(&version));
  if (version == 0) throw Error("no NVIDIA driver for CUDA is installed");
  int count = 0;
  check(cudaGetDeviceCount(&count));
  return count;
}

std::vector<DeviceList::Entry> list() {
  std::vector<DeviceList::Entry> entries(count_gpus());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Device device{Device::Kind::cuda, static_cast<std::uint8_t>(i)};
    const cudaDeviceProp properties = properties_of(device.index);
    entries[i] = {device, properties.name, properties.totalGlobalMem};
  }
  return entries;
}

std::shared_ptr<Backend> open(Device device) {
  if (const int count = count_gpus(); device.index >= count) {
    throw Error("CUDA finds only " + std::to_string(count) + (count == 1 ? " GPU" : " GPUs"));
  }
  const std::scoped_lock lock(device_sync_mutex);
  check(cudaSetDevice(device.index));
  return {new CudaBackend(device, properties_of(device.index)), [](CudaBackend* backend) {
            const std::scoped_lock delete_lock(device_sync_mutex);
            delete backend;
          }};
}

const char* sticky_error() {
  const cudaError_t status = first_sticky_error;
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace

const Module weft_cuda_module{list, open, sticky_error};

}  // namespace weft::kernels::cuda
