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

/// Writes `parts` beside `file`, syncs them, renames and syncs the folder: a reader sees the old
/// file or the new one, also after a power cut. A failure leaves the old one as it was.
void replace_file(const std::filesystem::path& file,
                  const std::vector<std::span<const std::byte>>& parts,
                  Readers readers = Readers::by_umask);

/// While one exists, replace_file on its thread writes for the owner alone. It is for calling a
/// function that has no `readers` argument, such as Plan::save.
class PrivateFiles {
 public:
  PrivateFiles();
  PrivateFiles(const PrivateFiles&) = delete;
  PrivateFiles& operator=(const PrivateFiles&) = delete;
  ~PrivateFiles();
};

/// Creates the folder with mode 0700, and any missing ones above it with the usual mode. An
/// existing folder is closed to other users, unless it belongs to another user or is a shared one
/// with the sticky bit, such as /tmp.
void make_private_folder(const std::filesystem::path& folder);

/// Closes a file, or a folder and all in it, to other users. It leaves alone what is missing, what
/// belongs to another user, and symbolic links.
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
