#pragma once

// Writing and locking files. Each function throws an Error that names the file and the cause.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace weft::detail {

/// Who may read a new file.
enum class Readers : std::uint8_t {
  by_umask,
  owner,  ///< Mode 0600.
};

/// Replaces `file` atomically: writes `parts` to a temporary file beside it, syncs that, renames it
/// and syncs the folder. A reader sees the old file or the new one, also after a power cut. A
/// failure leaves the old file as it was.
void replace_file(const std::filesystem::path& file,
                  const std::vector<std::span<const std::byte>>& parts,
                  Readers readers = Readers::by_umask);

/// A scope in which replace_file, on this thread, creates files that only their owner can read. It
/// is for calling a function that has no `readers` argument, such as Plan::save.
class PrivateFiles {
 public:
  PrivateFiles();
  PrivateFiles(const PrivateFiles&) = delete;
  PrivateFiles& operator=(const PrivateFiles&) = delete;
  ~PrivateFiles();
};

/// Creates the folder with mode 0700, and any missing ones above it with the usual mode. An
/// existing folder loses its permissions for other users, unless it belongs to another user or is a
/// shared one with the sticky bit, such as /tmp.
void make_private_folder(const std::filesystem::path& folder);

/// Removes other users' permissions from a file, or from a folder and everything in it. Skips
/// missing paths, other users' files and symbolic links.
void make_private(const std::filesystem::path& path);

/// An exclusive lock among threads and processes, which the constructor waits for. The file is
/// created if need be, with mode 0600, and is opened for writing, without which NFS grants no lock.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& file);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

}  // namespace weft::detail
