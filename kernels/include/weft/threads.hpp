#pragma once

// set_threads() waits for a computation that is using the helpers. threads() neither waits nor
// throws.

namespace weft {

inline constexpr int max_threads = 256;

/// Lets one computation on this process's CPU use up to `count` threads, its own included. It is 1
/// at the start. The helpers serve one computation at a time, and others go on alone meanwhile.
/// No result depends on the count. Thread-safe. Throws an Error unless it is from 1 to max_threads.
void set_threads(int count);

int threads();

/// How many cores this process may use: those of the calling thread's CPU affinity, and no more
/// than its cgroup's CPU quota, rounded up. Thread-safe.
int available_cores();

}  // namespace weft
