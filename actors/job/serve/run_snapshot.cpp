#include "actors/job/serve/run_snapshot.hpp"

#include <sys/stat.h>

#include <array>
#include <map>
#include <set>
#include <thread>

#include "actors/job/folder/metrics_file.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/run_folder.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

/// By path: a file's inode and time, which tell it from one that has replaced it.
using FileVersions = std::map<fs::path, std::array<std::int64_t, 3>>;

/// Adds the files that belong to a saved round. Staged files do once their checkpoint is staged.
void scan_run(const fs::path& root, const fs::path& within, FileVersions& files) {
  const fs::path folder = root / within;
  const bool is_committing = fs::exists(folder / (std::string(checkpoint_name) + staged_suffix));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    struct stat status{};
    if (lstat(entry.path().c_str(), &status) != 0) {
      if (name.extension() == ".part") continue;
      throw fs::filesystem_error("a file was renamed", {errno, std::generic_category()});
    }
    // A baseline's folder has the name of its site, which may end in any way.
    const bool is_folder = S_ISDIR(status.st_mode);
    const bool is_staged =
        name.extension() == staged_suffix && (!is_folder || name.stem() == adapter_name);
    if (is_staged && !is_committing) continue;
    if (is_folder) scan_run(root, within / name, files);
    if (!S_ISREG(status.st_mode) || name == ".lock" || name.extension() == ".part") continue;
    auto& version = files[within / name] = {static_cast<std::int64_t>(status.st_ino)};
    // Lines are appended to the metrics in place.
    if (name != metrics_name) version = {version[0], status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }
}

FileVersions scan_run(const fs::path& root) {
  FileVersions files;
  if (fs::exists(root)) scan_run(root, {}, files);
  return files;
}

/// Returns whether the run's files stayed the same meanwhile. The copy is then a folder that a kill
/// of the run could have left.
bool try_to_link(const fs::path& run, const fs::path& copy) {
  const FileVersions files = scan_run(run);
  for (const auto& [path, version] : files) {
    fs::create_directories((copy / path).parent_path());
    std::error_code error;
    const bool may_link = !path.filename().string().starts_with(metrics_name);
    if (may_link) fs::create_hard_link(run / path, copy / path, error);
    if (!may_link || error) fs::copy_file(run / path, copy / path);
  }
  return scan_run(run) == files;
}

/// Completes the last saved round of each run in the folder, as a resume would.
void settle_runs(const fs::path& copy) {
  std::set<fs::path> runs;
  for (const auto& [path, version] : scan_run(copy)) {
    if (path.stem() == checkpoint_name) runs.insert((copy / path).parent_path());
  }
  for (const fs::path& run : runs) {
    const auto checkpoint = RunFolder(run, OldRun::resume).take_checkpoint();
    const fs::path metrics = run / metrics_name;
    if (!checkpoint || !fs::exists(metrics)) continue;
    fs::resize_file(metrics, length_of_lines(metrics, checkpoint->round));
  }
}

}  // namespace

RunSnapshot::RunSnapshot(const fs::path& run, const fs::path& parent, bool is_finished)
    : folder_(parent), copy_(folder_.path() / "run") {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const bool is_last_try = std::chrono::steady_clock::now() >= give_up;
    fs::remove_all(copy_);
    try {
      if (try_to_link(run, copy_)) break;
    } catch (const fs::filesystem_error& error) {
      if (is_last_try || error.code() != std::errc::no_such_file_or_directory) throw;
    }
    if (is_last_try) throw Error("the run's files change too fast to be copied; try again");
  }
  if (!is_finished) settle_runs(copy_);
  for (const auto& [path, version] : scan_run(copy_)) {
    files_.push_back({path.generic_string(), fs::file_size(copy_ / path)});
  }
}

}  // namespace weft::job
