#pragma once

#include <cstddef>
#include <weft/threads.hpp>

#include "kernels/backend.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels {

/// Runs CPU kernels on the calling thread, and provides them with scratch space and the process's
/// thread pool. It keeps the largest scratch buffer so far for reuse.
class CpuHost final : private cpu::Host {
 public:
  /// Throws an Error if the kernel fails.
  void run(const Kernel& kernel);
  void run(const Fused& kernel);

 private:
  std::byte* scratch(std::size_t bytes) override;
  int threads() const override { return threads_; }
  void parallel_for(const cpu::Tasks& tasks) override;

  Memory scratch_;
  std::size_t scratch_bytes_ = 0;
  int threads_ = 1;  ///< Does not change while a kernel runs.
};

}  // namespace weft::kernels
