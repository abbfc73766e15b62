#pragma once

// The memory and the cores that this process may use. In a container, a Slurm job or a systemd
// service, they are fewer than the machine's.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace weft::kernels {

/// The tightest limits of a process's cgroups (version 1 or 2) and of their ancestors.
struct CgroupLimits {
  std::optional<std::uint64_t> memory_bytes;
  std::optional<double> cores;  ///< The CPU quota, in seconds of CPU time per second.
};

/// Reads proc/self/cgroup and proc/self/mountinfo under `root`, and the files that they lead to.
/// What is missing or unreadable sets no limit.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

/// The machine's memory, or the cgroup's limit if that is less. It is read once.
std::size_t memory_limit();

}  // namespace weft::kernels
