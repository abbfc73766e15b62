#include "actors/job/serve/state_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>

#include "actors/cluster/state_lock.hpp"
#include "runtime/base/file.hpp"

namespace weft::job {

namespace fs = std::filesystem;

StateFolder::StateFolder(const fs::path& folder) : folder_(fs::absolute(folder)) {
  detail::make_private_folder(folder_);
  const fs::path lock = folder_ / "serve.lock";
  lock_ = Descriptor(open(lock.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600),
                     "cannot write to " + folder.string());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) fail_with_errno("cannot lock " + folder.string());
    throw Error(folder.string() + " is in use by another coordinator; choose another --state");
  }
  lock_against_sites_ = actors::lock_state_folder(folder_);
  // Otherwise a job could take the number, and so the folder, of one that the database has lost.
  for (const fs::path& own : {folder_ / "jobs", temporary()}) {
    if (fs::exists(database()) || !fs::exists(own) || fs::is_empty(own)) continue;
    throw Error(own.string() + " is not empty, and there is no " + database().filename().string() +
                " beside it; restore that file, or choose another --state");
  }
  fs::remove_all(temporary());
  detail::make_private_folder(temporary());
  detail::make_private_folder(folder_ / "jobs");
  // SQLite gives its other files the mode of this one.
  const Descriptor created(open(database().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                           "cannot write " + database().string());
  sync_to_disk(folder_);
}

void StateFolder::adopt_files(JobNumber id, const fs::path& uploaded) const {
  // A coordinator that was killed before it had committed this number may have left the folder.
  if (fs::exists(run(id))) {
    throw Error("the coordinator has a run of job " + std::to_string(id) +
                " that its database lacks; its operator must move that folder away");
  }
  fs::remove_all(job(id));
  fs::create_directory(job(id));
  for (const fs::directory_entry& file : fs::directory_iterator(uploaded)) sync_to_disk(file);
  sync_to_disk(uploaded);
  fs::rename(uploaded, files(id));
  sync_to_disk(job(id));
  sync_to_disk(job(id).parent_path());
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string name = parent / ".weft-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("cannot write to " + parent.string());
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void sync_to_disk(const fs::path& path) {
  const std::string failure = "cannot write " + path.string();
  const Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC), failure);
  if (fsync(opened.get()) != 0) fail_with_errno(failure);
}

std::string read_part(const fs::path& file, std::uint64_t offset, std::size_t count) {
  const std::string failure = "cannot read " + file.string();
  const Descriptor in(open(file.c_str(), O_RDONLY | O_CLOEXEC), failure);
  std::string bytes(count, '\0');
  std::size_t filled = 0;
  while (filled < count) {
    const ssize_t got =
        pread(in.get(), bytes.data() + filled, count - filled, static_cast<off_t>(offset + filled));
    if (got < 0) fail_with_errno(failure);
    if (got == 0) break;
    filled += static_cast<std::size_t>(got);
  }
  bytes.resize(filled);
  return bytes;
}

void append_to(const fs::path& file, std::string_view bytes) {
  const std::string failure = "cannot write " + file.string();
  Descriptor(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666),
             failure)
      .write(bytes, failure);
}

}  // namespace weft::job
