#pragma once

#include "kernels/cpu_library.hpp"

namespace weft::kernels {

/// Runs the tasks on the calling thread, which is number 0, and on up to `threads - 1` of the
/// process's helpers, unless those are busy. It never waits for a helper that has taken no task.
void run_on_thread_pool(const cpu::Tasks& tasks, int threads);

}  // namespace weft::kernels
