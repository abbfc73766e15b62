#pragma once

// Whether this process's GPUs can be trusted. Both functions are thread-safe.

#include <optional>
#include <string>
#include <vector>
#include <weft/device.hpp>

namespace weft {

/// How one of a GPU's kernels compares with the CPU's.
struct KernelCheck {
  std::string kernel;      ///< Such as "Gemm" or "Gemm in tf32".
  std::string difference;  ///< Empty if the two agree.
};

/// Runs every kernel on the GPU and on the CPU, and compares the results. Waits for a few seconds.
/// Throws an Error if the device is no GPU, or cannot be opened.
///
/// A process does this by itself before it first uses a GPU, and refuses a GPU that differs.
std::vector<KernelCheck> check_gpu(Device gpu);

/// The error, such as an illegal memory access, after which CUDA refuses all work until the process
/// is restarted. Empty if there has been none. A program that runs a site should exit once there is
/// one, as `weft node` does. Does not wait, and does not throw.
std::optional<std::string> gpu_failure();

}  // namespace weft
