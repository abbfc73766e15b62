#pragma once

#include <atomic>
#include <weft/report.hpp>

namespace weft::detail {

using PassWatcher = void (*)(const BackwardReport& report, bool committed, double seconds);

/// Hears of each backward pass that has got as far as a report, on the thread that called it.
inline std::atomic<PassWatcher> pass_watcher = nullptr;

using StepWatcher = void (*)(const std::vector<MissingGradient>& missing);

/// Hears of each optimiser step that finds a parameter's gradient absent or applied before.
inline std::atomic<StepWatcher> step_watcher = nullptr;

}  // namespace weft::detail
