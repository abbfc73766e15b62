#include "kernels/backend.hpp"

#include <array>
#include <cstring>
#include <utility>
#include <weft/error.hpp>

#include "kernels/check.hpp"
#include "kernels/cpu_host.hpp"
#include "kernels/cuda_module.hpp"
#include "kernels/memory_pool.hpp"
#include "kernels/memory_usage.hpp"
#include "kernels/resources.hpp"

namespace weft::kernels {
namespace {

class CpuBackend final : public Backend {
 public:
  Device device() const override { return weft::cpu(); }
  std::string description() const override { return cpu::weft_cpu_level(); }
  Memory allocate(std::size_t bytes) override { return pool_.allocate(bytes); }
  std::size_t free_bytes() override { return memory_limit(); }

  void upload(void* to, const void* host, std::size_t bytes) override {
    if (bytes != 0) std::memcpy(to, host, bytes);
  }

  void download(void* host, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memcpy(host, from, bytes);
  }

  void launch(const Kernel& kernel) override { CpuHost().run(kernel); }

  bool runs_fused_kernels() const override { return true; }
  void synchronize() override {}
  std::function<void()> record(std::function<void()> work) override { return work; }

 private:
  MemoryPool& pool_ = cpu_pool();
};

/// Wraps a GPU's back end to count its allocations in MemoryUsage. The CPU needs no wrapper, since
/// MemoryPool does the counting.
class CountingBackend final : public Backend {
 public:
  explicit CountingBackend(std::shared_ptr<Backend> gpu) : gpu_(std::move(gpu)) {
    usage_of(gpu_->device()).opened = true;
  }

  Memory allocate(std::size_t bytes) override {
    const Memory block = gpu_->allocate(bytes);
    MemoryUsage& usage = usage_of(device());
    usage.count(bytes, 1);
    return {block.get(), [block, &usage, bytes](std::byte*) { usage.count(bytes, -1); }};
  }

  Device device() const override { return gpu_->device(); }
  std::string description() const override { return gpu_->description(); }
  std::size_t free_bytes() override { return gpu_->free_bytes(); }
  void upload(void* to, const void* host, std::size_t bytes) override {
    gpu_->upload(to, host, bytes);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    gpu_->download(host, from, bytes);
  }
  void launch(const Kernel& kernel) override { gpu_->launch(kernel); }
  void launch_chains(std::span<const FusedElementwise> chains) override {
    gpu_->launch_chains(chains);
  }
  void synchronize() override { gpu_->synchronize(); }
  void trim() override { gpu_->trim(); }
  std::function<void()> record(std::function<void()> work) override {
    return gpu_->record(std::move(work));
  }

 private:
  std::shared_ptr<Backend> gpu_;
};

}  // namespace

MemoryUsage& usage_of(Device device) {
  static constinit std::array<MemoryUsage, 1 + max_gpus> all;
  return all[device.kind == Device::Kind::cpu ? 0 : 1 + device.index];
}

Backend& cpu_backend() {
  // Never destroyed, since a static or a detached thread may hold its memory to the very end.
  static auto* const backend = new CpuBackend;
  return *backend;
}

std::shared_ptr<Backend> open_backend(Device device) {
  if (device != weft::cpu()) require_checked(device);
  return open_unchecked_backend(device);
}

std::shared_ptr<Backend> open_unchecked_backend(Device device) {
  // The CPU has no queue, so all its users can share one back end.
  if (device.kind == Device::Kind::cpu) return {&cpu_backend(), [](Backend*) {}};
  try {
    return std::make_shared<CountingBackend>(cuda::load_module().open(device));
  } catch (const Error& error) {
    throw Error("cannot use " + to_string(device) + ": " + error.what());
  }
}

}  // namespace weft::kernels
