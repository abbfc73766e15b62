#pragma once

// The GPU check, which compares each of a GPU's kernels with the CPU's.

#include <memory>
#include <vector>
#include <weft/gpu.hpp>

#include "kernels/backend.hpp"

namespace weft::kernels {

/// Gives an entry for each alternative of Kernel, for fused chains, for each other precision of the
/// kernels that have one, and last for the replay of a recording. Throws only if the GPU fails for
/// good, or lacks the memory.
std::vector<KernelCheck> check_kernels(Backend& gpu);

/// As open_backend(), but it does not refuse a GPU that fails the check, so that its kernels can be
/// examined.
std::shared_ptr<Backend> open_unchecked_backend(Device device);

/// Throws an Error that names the kernels that differ, if any do. The check runs on the first call
/// for each GPU, and later calls give the same answer.
void require_checked(Device gpu);

}  // namespace weft::kernels
