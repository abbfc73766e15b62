#include "actors/job/folder/model_files.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "actors/job/folder/run_files.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr std::array adapter_files{"adapter_config.json", "adapter_model.safetensors"};

}  // namespace

void discard_unused_frozen(const fs::path& folder) noexcept {
  try {
    std::set<fs::path> unused;
    std::vector<fs::path> plans;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const fs::path& file = entry.path();
      if (detail::is_frozen_file(file.extension() == ".part" ? file.stem().stem() : file)) {
        unused.insert(file);
      }
      const fs::path name = file.extension() == staged_suffix ? file.stem() : file;
      if (name.extension() == ".plan" && entry.is_regular_file()) plans.push_back(file);
    }
    if (unused.empty()) return;
    for (const fs::path& plan : plans) {
      if (const auto name = detail::frozen_file_needed(plan)) unused.erase(folder / *name);
    }
    for (const fs::path& file : unused) fs::remove(file);
  } catch (const std::exception&) {
    return;  // A file that stays is harmless, and the next run tries again.
  }
}

bool has_frozen_apart(const fs::path& folder) {
  try {
    return detail::frozen_file_needed(folder / plan_name).has_value();
  } catch (const Error&) {
    return false;
  }
}

bool holds_adapter(const fs::path& folder) {
  return std::ranges::any_of(adapter_files, [&](const char* name) {
    return fs::exists(fs::symlink_status(folder / name));
  });
}

void remove_adapter(const fs::path& folder) {
  if (!fs::is_directory(folder)) return;
  for (const char* name : adapter_files) fs::remove(folder / name);
  std::error_code ignored;
  if (!fs::is_symlink(folder)) fs::remove(folder, ignored);
}

void move_adapter(const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const char* name : adapter_files) {
    if (fs::exists(from / name)) fs::rename(from / name, to / name);
  }
  fs::remove_all(from);
}

void remove_parallel_parts(const fs::path& folder, const std::set<fs::path>& used) {
  const fs::path parts = folder / parts_name;
  if (!fs::is_directory(parts)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(parts)) {
    const std::string name = entry.path().filename();
    const bool is_own =
        name.starts_with(step_folder_prefix) &&
        name.find_first_not_of("0123456789abcdef-", step_folder_prefix.size()) == std::string::npos;
    if (is_own && !used.contains(entry.path())) fs::remove_all(entry);
  }
  std::error_code ignored;
  if (!fs::is_symlink(parts)) fs::remove(parts, ignored);
}

}  // namespace weft::job
