#pragma once

#include <vector>

#include "actors/job/serve/state_folder.hpp"

namespace weft::job {

/// A file of a run's folder or of its subfolders.
struct RunFileEntry {
  std::string path;  ///< Within the folder.
  std::uint64_t bytes = 0;
};

/// A run's folder as it was after one round, which stays so while the run goes on. It is made of
/// hard links, since a run replaces its files and does not change them.
class RunSnapshot {
 public:
  /// `parent` must be on the file system of `run`. Unless the run `is_finished`, it may be writing
  /// meanwhile, or have been killed as it wrote.
  RunSnapshot(const std::filesystem::path& run, const std::filesystem::path& parent,
              bool is_finished);

  /// Sorted by path. Empty if the run has saved nothing.
  const std::vector<RunFileEntry>& files() const { return files_; }
  std::filesystem::path path_of(const RunFileEntry& file) const { return copy_ / file.path; }

 private:
  TemporaryFolder folder_;
  std::filesystem::path copy_;
  std::vector<RunFileEntry> files_;
};

}  // namespace weft::job
