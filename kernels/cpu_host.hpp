#pragma once

#include <cstddef>
#include <weft/threads.hpp>

#include "kernels/backend.hpp"
#include "kernels/cpu_library.hpp"

namespace weft::kernels {

/// Runs kernels on the calling thread, and lends them scratch space and the process's helpers.
/// It keeps the largest scratch space so far.
class CpuHost final : private cpu::Host {
 public:
  /// A fault is an Error.
  void run(const Kernel& kernel);
  void run(const Fused& kernel);

 private:
  std::byte* scratch(std::size_t bytes) override;
  int threads() const override { return threads_; }
  void share(const cpu::Tasks& tasks) override;

  Memory scratch_;
  std::size_t scratch_bytes_ = 0;
  int threads_ = 1;  ///< Steady while a kernel runs.
};

}  // namespace weft::kernels
