#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "actors/job/common/descriptor.hpp"

namespace weft::job {

using JobNumber = std::int64_t;

/// The folder of a lasting coordinator, which only its user can read, and which is locked against
/// every other coordinator. docs/formats.md describes it.
class StateFolder {
 public:
  /// Makes the folder if need be, and removes the uploads and snapshots of an earlier coordinator.
  explicit StateFolder(const std::filesystem::path& folder);

  const std::filesystem::path& path() const { return folder_; }
  std::filesystem::path database() const { return folder_ / "queue.sqlite"; }
  std::filesystem::path job(JobNumber id) const { return folder_ / "jobs" / std::to_string(id); }
  std::filesystem::path files(JobNumber id) const { return job(id) / "files"; }
  std::filesystem::path run(JobNumber id) const { return job(id) / "run"; }
  /// A place for a TemporaryFolder, on the same file system as the jobs.
  std::filesystem::path temporary() const { return folder_ / "transfers"; }

  /// Moves a folder of uploaded files to files(id), and waits until they are on the disk there.
  void adopt_files(JobNumber id, const std::filesystem::path& uploaded) const;

 private:
  std::filesystem::path folder_;
  Descriptor lock_;
  std::shared_ptr<const void> lock_against_sites_;
};

/// A new folder that only this user can read. It is removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Waits until a file, or the list of a folder's entries, is on the disk.
void sync_to_disk(const std::filesystem::path& path);

/// Up to `count` bytes of a file, from `offset` on.
std::string read_part(const std::filesystem::path& file, std::uint64_t offset, std::size_t count);

/// Appends to a file, and creates it if need be.
void append_to(const std::filesystem::path& file, std::string_view bytes);

}  // namespace weft::job
