#pragma once

// The files that a run's folder has only for some models: the frozen weights, adapter/ and
// parts/.

#include <filesystem>
#include <set>

namespace weft::job {

/// Removes each file of frozen weights that no plan in the folder needs. If a plan cannot be read,
/// all stay.
void discard_unused_frozen(const std::filesystem::path& folder) noexcept;

/// Whether the folder's model.plan leaves its frozen weights to such a file.
bool has_frozen_apart(const std::filesystem::path& folder);

/// Whether the folder has a file of an adapter.
bool holds_adapter(const std::filesystem::path& folder);
/// Removes an adapter's files, and their folder unless it holds anything else.
void remove_adapter(const std::filesystem::path& folder);
/// Moves the files that `from` has of an adapter, and removes that folder.
void move_adapter(const std::filesystem::path& from, const std::filesystem::path& to);

/// Starts the name of each checkpoint's folder in a parallel run's parts/.
inline constexpr std::string_view step_folder_prefix = "step-";
/// Removes those folders from the parts/ of a run's folder, except the ones in `used`. If that
/// leaves parts/ empty, it goes too.
void remove_parallel_parts(const std::filesystem::path& folder,
                           const std::set<std::filesystem::path>& used);

}  // namespace weft::job
