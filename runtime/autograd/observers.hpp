#pragma once

#include <atomic>
#include <weft/report.hpp>

namespace weft::detail {

using PassWatcher = void (*)(const BackwardReport& report, bool committed, double seconds);

/// Called for each backward pass that gets as far as a report, on the thread that ends the pass.
inline std::atomic<PassWatcher> pass_watcher = nullptr;

using StepWatcher = void (*)(const std::vector<MissingGradient>& missing);

/// Called for each optimiser step that finds a gradient missing or already applied.
inline std::atomic<StepWatcher> step_watcher = nullptr;

}  // namespace weft::detail
