#pragma once

#include <filesystem>
#include <vector>

#include "actors/job/common/descriptor.hpp"

namespace weft::job {

/// Locks a run's folder against every other run, also on NFS. The lock ends with the process, so a
/// lock file that a killed run leaves behind blocks nothing.
class FolderLock {
 public:
  /// Makes the folder if need be. Throws if it cannot be written to, or is in use.
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// Removes the lock file, and any folders that the constructor created and that are still empty.
  ~FolderLock();

 private:
  void create(const std::filesystem::path& folder);

  std::filesystem::path file_;
  std::vector<std::filesystem::path> created_;  ///< The innermost first.
  Descriptor descriptor_;
};

}  // namespace weft::job
