#include "runtime/base/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>
#include <weft/error.hpp>

#include "runtime/base/mapped_file.hpp"

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

/// The number of PrivateFiles objects that exist on this thread.
thread_local int private_scopes = 0;

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int error) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(),
                          std::generic_category().message(error)));
}

/// Syncs the folder that holds `path`, so that a new file name survives a crash. Returns false,
/// with errno set, on failure.
bool sync_folder_of(const fs::path& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(
      ::opendir(fs::absolute(path).parent_path().c_str()), &::closedir);
  // Some folders cannot be read, and some file systems cannot sync one.
  return !folder || ::fsync(::dirfd(folder.get())) == 0 || errno == EINVAL;
}

void make_folders(const fs::path& folder, mode_t mode) {
  std::error_code ignored;  // If the check fails, mkdir fails too and reports the cause.
  if (folder.empty() || fs::is_directory(folder, ignored)) return;
  if (!folder.has_filename()) return make_folders(folder.parent_path(), mode);
  make_folders(folder.parent_path(), ACCESSPERMS);
  if (::mkdir(folder.c_str(), mode) == 0 && sync_folder_of(folder)) return;
  const int error = errno;
  // Another process may have made it meanwhile.
  if (error == EEXIST && fs::is_directory(folder, ignored)) return;
  fail_to("make the folder", folder, error == EEXIST ? ENOTDIR : error);
}

void restrict_to_owner(const fs::path& path, const struct stat& status) {
  constexpr mode_t others = S_IRWXG | S_IRWXO;
  if (status.st_uid != ::geteuid() || (status.st_mode & others) == 0) return;
  if (::chmod(path.c_str(), status.st_mode & ALLPERMS & ~others) == 0) return;
  // A file system without modes, such as FAT, gives the first two errors. A file may also have just
  // been removed.
  if (errno == EPERM || errno == EOPNOTSUPP || errno == ENOENT) return;
  fail_to("close to other users", path, errno);
}

}  // namespace

void replace_file(const fs::path& file, const std::vector<std::span<const std::byte>>& parts,
                  Readers readers) {
  const std::string temporary =
      fmt::format("{}.{:08x}.part", file.string(), std::random_device()());
  const auto require = [&](bool done) {
    if (done) return;
    const int error = errno;
    ::unlink(temporary.c_str());
    fail_to("write", file, error);
  };
  // Renaming over a device or a pipe would remove it.
  std::error_code ignored;
  if (fs::is_other(file, ignored)) {
    throw Error(fmt::format("cannot write {}: it is not a regular file", file.string()));
  }
  const bool is_private = readers == Readers::owner || private_scopes > 0;
  const int descriptor = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                is_private ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  require(descriptor >= 0);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(::fdopen(descriptor, "wb"),
                                                            &std::fclose);
  if (!out) ::close(descriptor);
  require(out != nullptr);
  const auto write = [&](std::span<const std::byte> block) {
    require(block.empty() || std::fwrite(block.data(), block.size(), 1, out.get()) == 1);
  };
  try {
    for (const auto part : parts) read_in_blocks(part, write);
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
  require(std::fflush(out.get()) == 0 && ::fsync(descriptor) == 0);
  require(std::rename(temporary.c_str(), file.c_str()) == 0);
  require(sync_folder_of(file));
}

PrivateFiles::PrivateFiles() {
  ++private_scopes;
}

PrivateFiles::~PrivateFiles() {
  --private_scopes;
}

void make_private_folder(const fs::path& folder) {
  try {
    make_folders(folder, S_IRWXU);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot use {}: {}", folder.string(), error.what()));
  }
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) fail_to("use the folder", folder, errno);
  if ((status.st_mode & S_ISVTX) == 0) restrict_to_owner(folder, status);
}

void make_private(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || S_ISLNK(status.st_mode)) return;
  restrict_to_owner(path, status);
  if (!S_ISDIR(status.st_mode)) return;
  std::error_code ignored;  // A folder that cannot be listed belongs to another user.
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    make_private(entry);
  }
}

FileLock::FileLock(const fs::path& file)
    : descriptor_(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  if (descriptor_ < 0) fail_to("lock", file, errno);
  while (::flock(descriptor_, LOCK_EX) != 0) {
    const int error = errno;
    if (error == EINTR) continue;
    ::close(descriptor_);
    fail_to("lock", file, error);
  }
}

FileLock::~FileLock() {
  // Closing would not unlock while a forked child still has the descriptor.
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

}  // namespace weft::detail
