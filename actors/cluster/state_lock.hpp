#pragma once

#include <filesystem>
#include <memory>

namespace weft::actors {

/// Keeps other processes' sites and coordinators from a state folder, which must exist, until the
/// result and its copies are destroyed. Throws if another process has it. It creates no file.
std::shared_ptr<const void> lock_state_folder(const std::filesystem::path& folder);

}  // namespace weft::actors
