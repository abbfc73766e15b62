#pragma once

// The thread pool of the CPU kernels. set_threads() waits for any computation that is using the
// pool. threads() neither waits nor throws.

namespace weft {

inline constexpr int max_threads = 256;

/// Lets one computation on this process's CPU use up to `count` threads, the calling thread
/// included. The default is 1. The pool serves one computation at a time, and concurrent
/// computations run single-threaded meanwhile. No result depends on the count. Thread-safe. Throws
/// an Error unless `count` is from 1 to max_threads.
void set_threads(int count);

/// The count that set_threads() last set, or 1.
int threads();

/// How many cores this process may use: those of the calling thread's CPU affinity, and no more
/// than its cgroup's CPU quota, rounded up. Thread-safe.
int available_cores();

}  // namespace weft
