#pragma once

// How a long wait asks the thread's InterruptScope (<weft/bindings.hpp>) whether to give up.

#include <chrono>

namespace weft::detail {

inline constexpr std::chrono::milliseconds interrupt_interval{50};

/// Whether this thread has an InterruptScope.
bool is_interruptible();
/// Asks that scope, if there is one. This may run the program's own code, so hold no lock.
bool poll_interrupt();
/// Whether poll_interrupt() has said yes in this scope. Runs no other code.
bool was_interrupted();

}  // namespace weft::detail
