#include "runtime/federated/frozen_weight_cache.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "runtime/base/digest.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

/// The value in a file of the cache. None if there is none, or if it is damaged: then it is
/// removed.
std::optional<Array> read_cached(const fs::path& file, const std::string& digest,
                                 const Spec& spec) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(file, error);
  if (error) return {};
  if (bytes == spec.bytes()) {
    Array value = Array::allocate(spec);
    std::ifstream in(file, std::ios::binary);
    if (in.read(value.data<char>(), std::ssize(value.bytes())) &&
        sha256_hex(value.bytes()) == digest) {
      normalize_bools(value);
      return value;
    }
  }
  log(LogLevel::warning,
      fmt::format("{} is damaged, so that weight is asked for again", file.string()));
  fs::remove(file, error);
  return {};
}

/// Runs work on the cache's files, whose failure must not fail a job.
void log_failure_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log(LogLevel::warning,
        fmt::format("cannot keep frozen weights for later jobs: {}", error.what()));
  }
}

}  // namespace

FrozenWeightCache::FrozenWeightCache(const fs::path& state_dir, std::uint64_t max_bytes)
    : folder_(state_dir.empty() ? fs::path() : state_dir / "frozen"), max_bytes_(max_bytes) {
  // The owner may have lowered the limit.
  if (!folder_.empty()) log_failure_of([&] { evict(0, 0, {}); });
}

std::vector<std::uint32_t> FrozenWeightCache::missing(const PlanData& plan) {
  std::vector<std::uint32_t> positions;
  for (std::uint32_t i = 0; i < plan.weights.size(); ++i) {
    const PlanData::Weight& weight = plan.weights[i];
    if (!weight.value.memory && plan.digests.contains(weight.name)) positions.push_back(i);
  }
  return positions;
}

void FrozenWeightCache::fill(const std::string& owner, PlanData& plan) {
  if (owner.empty()) return;
  std::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  for (const std::uint32_t position : missing(plan)) {
    Array& value = plan.weights[position].value;
    const std::string& digest = plan.digests.at(plan.weights[position].name);
    std::weak_ptr<std::byte>& memory = held(owner, digest, value.spec);
    value.memory = memory.lock();
    if (folder_.empty()) continue;
    const fs::path file = file_of(owner, digest);
    if (!value.memory) value = read_cached(file, digest, value.spec).value_or(value);
    memory = value.memory;
    std::error_code ignored;
    fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  }
}

void FrozenWeightCache::add(const std::string& owner, PlanData& plan,
                            std::span<const Array> values) {
  const std::vector<std::uint32_t> positions = missing(plan);
  if (values.size() != positions.size()) {
    throw Error(fmt::format("{} frozen weights came, and {} were asked for", values.size(),
                            positions.size()));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    auto& [name, role, value] = plan.weights[positions[i]];
    const std::string& digest = plan.digests.at(name);
    if (values[i].spec != value.spec ||
        (!owner.empty() && sha256_hex(values[i].bytes()) != digest)) {
      throw Error(fmt::format("the frozen weight \"{}\" is not the one that the job names",
                              printable(name)));
    }
    value = values[i];
    if (owner.empty()) continue;
    // Another job may have brought the same weight meanwhile.
    std::weak_ptr<std::byte>& memory = held(owner, digest, value.spec);
    if (const kernels::Memory first = memory.lock()) value.memory = first;
    memory = value.memory;
  }
  if (!owner.empty() && !folder_.empty() && max_bytes_ > 0) {
    log_failure_of([&] { store(owner, plan); });
  }
}

fs::path FrozenWeightCache::file_of(const std::string& owner, const std::string& digest) const {
  return folder_ / sha256_hex(std::as_bytes(std::span(owner))).substr(0, 32) / digest;
}

std::weak_ptr<std::byte>& FrozenWeightCache::held(const std::string& owner,
                                                  const std::string& digest, const Spec& spec) {
  return held_[fmt::format("{} {} {}", digest, to_string(spec), owner)];
}

void FrozenWeightCache::store(const std::string& owner, const PlanData& plan) {
  Paths own;
  std::map<fs::path, Array> fresh;
  std::uint64_t bytes = 0;
  for (const auto& [name, digest] : plan.digests) {
    const Array& value = plan.weights[plan.find(name).value()].value;
    const fs::path file = file_of(owner, digest);
    if (value.spec.bytes() < least_bytes_sent_apart || own.size() == max_files) continue;
    if (!own.insert(file).second || fs::exists(file)) continue;
    fresh.emplace(file, value);
    bytes += value.spec.bytes();
  }
  if (fresh.empty()) return;

  const fs::path folder = fresh.begin()->first.parent_path();
  for (const fs::path& each : {folder_.parent_path(), folder_, folder}) make_private_folder(each);
  std::uint64_t room = evict(bytes, fresh.size(), own);
  const std::uint64_t free_bytes = fs::space(folder).available;
  room = std::min(room, free_bytes - std::min(free_bytes, spare_disk_bytes));
  if (bytes > room) {
    log(LogLevel::warning,
        fmt::format("a job brings {} bytes of frozen weights, and the disk and "
                    "limits.frozen_cache_bytes leave room for {}; a later job will send the rest "
                    "again",
                    bytes, room));
  }
  for (const auto& [file, value] : fresh) {
    if (value.spec.bytes() > room) continue;
    room -= value.spec.bytes();
    replace_file(file, {value.bytes()}, Readers::owner);
  }
}

std::uint64_t FrozenWeightCache::evict(std::uint64_t bytes, std::size_t files,
                                       const Paths& kept) const {
  if (!fs::exists(folder_)) return max_bytes_;
  std::vector<std::tuple<fs::file_time_type, fs::path, std::uint64_t>> others;
  std::uint64_t used = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
    if (!entry.is_regular_file()) continue;
    used += entry.file_size();
    ++files;
    if (kept.contains(entry)) continue;
    others.emplace_back(entry.last_write_time(), entry.path(), entry.file_size());
  }
  std::ranges::sort(others);
  for (const auto& [time, file, size] : others) {
    if (used + bytes <= max_bytes_ && files <= max_files) break;
    fs::remove(file);
    used -= size;
    --files;
  }
  return max_bytes_ - std::min(used, max_bytes_);
}

}  // namespace weft::detail
