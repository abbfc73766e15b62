#pragma once

// The whole interface between libweft and the shared object that holds the CPU kernels.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/fused_kernels.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels::cpu {

/// The iterations of a parallel loop, numbered from 0. They are independent, and do not throw. Each
/// thread that calls `run` passes a different `thread` number.
struct Tasks {
  std::int64_t count;
  std::int64_t useful_threads;  ///< From 2 to `count`.
  void (*run)(const void* closure, Range tasks, int thread);
  const void* closure;
};

/// The services that a CPU kernel gets from its caller: scratch memory and threads.
class Host {
 public:
  virtual ~Host() = default;

  /// Returns scratch memory: uninitialised, aligned to 64 bytes, and valid until the next call.
  /// Must not be called from within a task.
  virtual std::byte* scratch(std::size_t bytes) = 0;

  /// How many threads, numbered from 0, may take tasks.
  virtual int threads() const = 0;

  /// Runs the tasks in parallel, and returns when all are done.
  virtual void parallel_for(const Tasks& tasks) = 0;
};

/// The error message of a kernel that failed, as a null-terminated string.
using Fault = std::array<char, 160>;

extern "C" {

/// The instruction set, such as "AVX2", of the build of this library that the dynamic loader chose.
const char* weft_cpu_level() noexcept;

/// These run `kernel`, or fill in `fault` and return false.
bool weft_cpu_run(const Kernel* kernel, Host* host, Fault* fault) noexcept;
bool weft_cpu_run_fused(const Fused* kernel, Host* host, Fault* fault) noexcept;
}

}  // namespace weft::kernels::cpu
