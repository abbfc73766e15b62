#include "kernels/cpu_host.hpp"

#include <weft/error.hpp>

#include "kernels/thread_pool.hpp"

namespace weft::kernels {

void CpuHost::run(const Kernel& kernel) {
  threads_ = weft::threads();
  cpu::Fault fault;
  if (!cpu::weft_cpu_run(&kernel, this, &fault)) throw Error(fault.data());
}

void CpuHost::run(const Fused& kernel) {
  threads_ = weft::threads();
  cpu::Fault fault;
  if (!cpu::weft_cpu_run_fused(&kernel, this, &fault)) throw Error(fault.data());
}

std::byte* CpuHost::scratch(std::size_t bytes) {
  if (bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = cpu_backend().allocate(bytes);
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

void CpuHost::parallel_for(const cpu::Tasks& tasks) {
  run_on_thread_pool(tasks, threads_);
}

}  // namespace weft::kernels
