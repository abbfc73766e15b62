#include "actors/job/folder/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace weft::job {
namespace {

namespace fs = std::filesystem;

bool is_at(const Descriptor& descriptor, const fs::path& file) {
  struct stat held{};
  struct stat named{};
  return fstat(descriptor.get(), &held) == 0 && stat(file.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder) : file_(folder / ".lock") {
  // Retry if a run that was ending removed the lock file after it was opened here.
  do {
    create(folder);
    const Descriptor opened(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC),
                            "cannot use " + folder.string() + " as the run's folder");
    // NFS grants an exclusive lock only on a file that is open for writing.
    descriptor_ = Descriptor(open(file_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666),
                             "cannot write to " + folder.string());
    if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) continue;
    if (errno != EWOULDBLOCK) fail_with_errno("cannot lock " + folder.string());
    throw Error(folder.string() + " is in use by another run; choose another --out");
  } while (!is_at(descriptor_, file_));
}

FolderLock::~FolderLock() {
  unlink(file_.c_str());
  descriptor_ = {};  // On NFS, a file that is open keeps its folder from being empty.
  for (const fs::path& folder : created_) rmdir(folder.c_str());
}

void FolderLock::create(const fs::path& folder) {
  fs::path part;
  for (const fs::path& name : folder) {
    part /= name;
    std::error_code ignored;
    if (fs::exists(part, ignored)) continue;
    if (mkdir(part.c_str(), 0777) == 0) {
      created_.insert(created_.begin(), part);
    } else if (errno != EEXIST) {
      fail_with_errno("cannot make the folder " + part.string());
    }
  }
}

}  // namespace weft::job
