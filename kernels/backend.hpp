#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <weft/device.hpp>

#include "kernels/kernel.hpp"

namespace weft::kernels {

/// A block of a back end's memory. It may be dropped on any thread, while kernels that use it are
/// still queued, and after every other reference to its back end.
using Memory = std::shared_ptr<std::byte>;

/// A device's memory, and a queue of work on it that runs in order. Thread-safe.
///
/// Only the CPU's memory may be touched directly. Memory belongs to the back end that allocated it,
/// and reaches another through the CPU's.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Device device() const = 0;

  /// For people: "AVX-512", or a GPU's name.
  virtual std::string description() const = 0;

  /// Uninitialised, aligned to 64 bytes, and never null. Throws an Error that names the size.
  virtual Memory allocate(std::size_t bytes) = 0;

  /// About how much more can be allocated.
  virtual std::size_t free_bytes() = 0;

  /// Queues a copy. `host` may be reused as soon as this returns.
  virtual void upload(void* to, const void* host, std::size_t bytes) = 0;

  /// Waits for the queue, then copies.
  virtual void download(void* host, const void* from, std::size_t bytes) = 0;

  /// Queues a kernel. A fault that depends on values, such as an index out of range, is an Error
  /// from this call or from the next one that waits.
  virtual void launch(const Kernel& kernel) = 0;

  /// Whether it also runs the kernels of fused_kernels.hpp, so that the compiler may use them.
  virtual bool runs_fused_kernels() const { return false; }
  /// Waits for the queue.
  virtual void synchronize() = 0;

  /// Gives a function that queues the kernels that `work` launches, at less cost than `work` does.
  /// Nothing runs before it is called. `work` may only allocate and launch, must do the same each
  /// time, and must hold the older memory that it uses, and none that it allocates.
  virtual std::function<void()> record(std::function<void()> work) = 0;
};

/// The CPU, which runs each kernel at once on the calling thread. Never destroyed.
Backend& cpu_backend();

/// A back end for `device` with a queue of its own. Throws an Error that says why there is none.
std::shared_ptr<Backend> open_backend(Device device);

}  // namespace weft::kernels
