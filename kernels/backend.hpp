#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <weft/device.hpp>
#include <weft/error.hpp>

#include "kernels/kernel.hpp"

namespace weft::kernels {

struct FusedElementwise;

/// A block of a back end's memory. It may be dropped on any thread, while kernels that use it are
/// still queued, and after every other reference to its back end.
using Memory = std::shared_ptr<std::byte>;

/// A device's memory, and a queue of work on it that runs in order. Thread-safe.
///
/// Only the CPU's memory may be accessed directly. Memory belongs to the back end that allocated
/// it, so a copy to another back end goes through the CPU's memory.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Device device() const = 0;

  /// A name to display: "AVX-512", or a GPU's name.
  virtual std::string description() const = 0;

  /// Uninitialised, aligned to 64 bytes, and never null. Throws an Error that names the size.
  virtual Memory allocate(std::size_t bytes) = 0;

  /// About how much more can be allocated.
  virtual std::size_t free_bytes() = 0;

  /// Queues a copy. `host` may be reused as soon as this returns.
  virtual void upload(void* to, const void* host, std::size_t bytes) = 0;

  /// Waits for the queue, then copies.
  virtual void download(void* host, const void* from, std::size_t bytes) = 0;

  /// Queues a kernel. A failure that depends on values, such as an index out of range, is thrown as
  /// an Error from this call or from the next call that waits for the queue.
  virtual void launch(const Kernel& kernel) = 0;

  /// Whether this back end also runs the kernels of fused_kernels.hpp, so that the graph compiler
  /// may use them.
  virtual bool runs_fused_kernels() const { return false; }

  /// Queues chains of element-wise ops, none of which reads what another writes. Only a
  /// CommandBuffer calls it, and only for a GPU.
  virtual void launch_chains(std::span<const FusedElementwise> /*chains*/) {
    throw Error("this back end has no queue for chains of element-wise ops");
  }

  /// Waits for the queue.
  virtual void synchronize() = 0;

  /// Gives the memory that has been freed back to the device, for other processes to use.
  virtual void trim() {}

  /// Records the kernels that `work` launches, as a CUDA graph does, and returns a function that
  /// queues them at less cost than calling `work`. No kernel runs before that function is called.
  /// `work` may only allocate and launch, and must do the same each time. It must own the existing
  /// memory that it uses, and must not keep any memory that it allocates.
  virtual std::function<void()> record(std::function<void()> work) = 0;
};

/// The CPU, which runs each kernel at once on the calling thread. Never destroyed.
Backend& cpu_backend();

/// Opens a back end for `device` with a queue of its own. Throws an Error that names the cause if
/// the device cannot be used.
std::shared_ptr<Backend> open_backend(Device device);

}  // namespace weft::kernels
