#pragma once

#include "kernels/cpu_library.hpp"

namespace weft::kernels {

/// Runs the tasks on the calling thread, which is number 0, and on up to `threads - 1` threads of
/// the process's pool. If the pool is busy, the calling thread runs them all. It never waits for a
/// pool thread that has taken no task.
void run_on_thread_pool(const cpu::Tasks& tasks, int threads);

}  // namespace weft::kernels
