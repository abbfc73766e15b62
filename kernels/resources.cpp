#include "kernels/resources.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>
#include <weft/threads.hpp>

namespace weft {
namespace kernels {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& comma_separated, const std::string& word) {
  return (',' + comma_separated + ',').find(',' + word + ',') != std::string::npos;
}

/// mountinfo writes a space in a path as \040.
std::string unescaped(std::string text) {
  for (auto at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1)) {
    const std::string digits = text.substr(at + 1, 3);
    if (digits.size() < 3 || digits.find_first_not_of("01234567") != std::string::npos) continue;
    text.replace(at, 4, 1, static_cast<char>(std::stoi(digits, nullptr, 8)));
  }
  return text;
}

/// The process's cgroup in the hierarchy of a version 1 controller or, if `controller` is empty, in
/// the version 2 hierarchy.
std::optional<fs::path> group_in(const fs::path& root, const std::string& controller) {
  std::ifstream in(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(in, number, ':') && std::getline(in, controllers, ':') &&
         std::getline(in, group)) {
    if (lists(controllers, controller)) return group;
  }
  return {};
}

/// The folders of the process's cgroup and of its ancestors, as far as they are mounted.
std::vector<fs::path> folders_of(const fs::path& root, const std::string& controller) {
  const std::optional<fs::path> group = group_in(root, controller);
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; group && std::getline(mounts, line);) {
    // ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    std::istringstream fields(line);
    std::string other;
    std::string top;
    std::string mount_point;
    std::string type;
    std::string options;
    fields >> other >> other >> other >> top >> mount_point;
    while (fields >> other && other != "-") continue;
    fields >> type >> other >> options;
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(options, controller)) {
      continue;
    }
    // A container often has only its own group mounted, and `top` is then that group.
    const fs::path below = group->lexically_relative(unescaped(top));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / fs::path(unescaped(mount_point)).relative_path());
    for (const fs::path& part : below) folders.push_back(folders.back() / part);
  }
  return folders;
}

/// Reads a limit. Returns nothing for "no limit", which is written as max or as -1.
std::optional<std::uint64_t> next_limit(std::istream& in) {
  std::int64_t number = 0;
  return in >> number && number > 0 ? std::optional<std::uint64_t>(number) : std::nullopt;
}

std::optional<std::uint64_t> limit_in(const fs::path& file) {
  std::ifstream in(file);
  return next_limit(in);
}

template <class Number>
void lower(std::optional<Number>& limit, std::optional<Number> to) {
  if (to && (!limit || *to < *limit)) limit = to;
}

std::optional<double> cores_of(std::optional<std::uint64_t> quota,
                               std::optional<std::uint64_t> period) {
  if (!quota || !period) return {};
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

const CgroupLimits& own_limits() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : folders_of(root, "")) {
    lower(limits.memory_bytes, limit_in(folder / "memory.max"));
    lower(limits.memory_bytes, limit_in(folder / "memory.high"));
    std::ifstream cpu(folder / "cpu.max");
    const std::optional<std::uint64_t> quota = next_limit(cpu);
    lower(limits.cores, cores_of(quota, next_limit(cpu)));
  }
  for (const fs::path& folder : folders_of(root, "memory")) {
    lower(limits.memory_bytes, limit_in(folder / "memory.limit_in_bytes"));
    // hierarchical_memory_limit also covers the ancestor groups, which may not be mounted.
    std::ifstream statistics(folder / "memory.stat");
    for (std::string word; statistics >> word;) {
      if (word == "hierarchical_memory_limit") lower(limits.memory_bytes, next_limit(statistics));
    }
  }
  for (const fs::path& folder : folders_of(root, "cpu")) {
    lower(limits.cores,
          cores_of(limit_in(folder / "cpu.cfs_quota_us"), limit_in(folder / "cpu.cfs_period_us")));
  }
  return limits;
}

std::size_t memory_limit() {
  static const std::size_t bytes = [] {
    const auto machine = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
                         static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    return std::min(machine, own_limits().memory_bytes.value_or(machine));
  }();
  return bytes;
}

}  // namespace kernels

int available_cores() {
  // One cpu_set_t holds 1,024 cores, and Linux can be built for 8,192.
  std::vector<cpu_set_t> mask(8);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  auto cores = static_cast<double>(sched_getaffinity(0, bytes, mask.data()) == 0
                                       ? CPU_COUNT_S(bytes, mask.data())
                                       : sysconf(_SC_NPROCESSORS_ONLN));
  if (const auto quota = kernels::own_limits().cores) cores = std::min(cores, std::ceil(*quota));
  return std::max(1, static_cast<int>(cores));
}

}  // namespace weft
