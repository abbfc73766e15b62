#pragma once

// All that libweft and the shared object that holds the CPU's arithmetic see of each other.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/fused_kernels.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels::cpu {

/// Numbered tasks that are independent, and do not throw. No two threads have the same `thread`.
struct Tasks {
  std::int64_t count;
  std::int64_t useful_threads;  ///< From 2 to `count`.
  void (*run)(const void* closure, Range tasks, int thread);
  const void* closure;
};

/// What a kernel borrows from its caller.
class Host {
 public:
  virtual ~Host() = default;

  /// Uninitialised, aligned to 64 bytes, and valid until the next call. Not for use within tasks.
  virtual std::byte* scratch(std::size_t bytes) = 0;

  /// How many threads, numbered from 0, may take tasks.
  virtual int threads() const = 0;

  /// Returns when all are done.
  virtual void share(const Tasks& tasks) = 0;
};

/// Why a kernel failed, ended by a zero.
using Fault = std::array<char, 160>;

extern "C" {

/// The instruction set of the build that the loader chose.
const char* weft_cpu_level() noexcept;

/// These run `kernel`, or fill in `fault` and return false.
bool weft_cpu_run(const Kernel* kernel, Host* host, Fault* fault) noexcept;
bool weft_cpu_run_fused(const Fused* kernel, Host* host, Fault* fault) noexcept;
}

}  // namespace weft::kernels::cpu
