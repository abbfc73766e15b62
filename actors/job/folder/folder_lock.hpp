#pragma once

#include <filesystem>
#include <vector>

#include "actors/job/common/descriptor.hpp"

namespace weft::job {

/// Holds a run's folder against every other `weft train`, also on NFS. The lock ends with the
/// process, so the file that a killed run leaves stops no other.
class FolderLock {
 public:
  /// Makes the folder if need be. Throws if it cannot be written to, or is in use.
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// Removes the lock's file, and the folders that it made if they are empty.
  ~FolderLock();

 private:
  void create(const std::filesystem::path& folder);

  std::filesystem::path file_;
  std::vector<std::filesystem::path> created_;  ///< The innermost first.
  Descriptor descriptor_;
};

}  // namespace weft::job
