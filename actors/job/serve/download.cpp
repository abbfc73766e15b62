#include "actors/job/serve/download.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/folder_lock.hpp"
#include "actors/job/folder/run_files.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_run_files = 100'000;
constexpr std::size_t max_run_path_bytes = 512;

/// Whether the path stays inside a folder without links, and begins with no hidden name.
bool is_safe_run_path(const std::string& text) {
  const auto is_plain = [](unsigned char letter) { return letter >= ' ' && letter != 127; };
  if (text.empty() || text.size() > max_run_path_bytes || text.front() == '.' ||
      text.front() == '/' || !std::ranges::all_of(text, is_plain)) {
    return false;
  }
  const std::string padded = '/' + text + '/';
  return std::ranges::none_of(std::array{"//", "/./", "/../"}, [&](const char* part) {
    return padded.find(part) != std::string::npos;
  });
}

std::vector<RunFileEntry> list_run(const AskCoordinator& ask) {
  std::vector<RunFileEntry> files;
  std::set<std::string> paths;
  for (;;) {
    const RequestAnswer answer =
        ask(encode_request(wire::CreateListFiles, static_cast<std::uint32_t>(files.size())));
    if (answer.files.empty()) return files;
    for (const RunFileEntry& file : answer.files) {
      if (!is_safe_run_path(file.path) || !paths.insert(file.path).second) {
        throw Error("the coordinator names a file that no run's folder has: " + quote(file.path));
      }
      files.push_back(file);
    }
    if (files.size() > max_run_files) {
      throw Error(fmt::format("the run has over {} files, the limit for a fetch", max_run_files));
    }
  }
}

void download_file(const AskCoordinator& ask, std::uint32_t position, std::uint64_t size,
                   const fs::path& file) {
  fs::create_directories(file.parent_path());
  append_to(file, "");
  for (std::uint64_t offset = 0; offset < size;) {
    const std::string bytes = ask(encode_request(wire::CreateReadFile, position, offset)).bytes;
    if (bytes.empty() || bytes.size() > size - offset) {
      throw Error("the coordinator has sent a file of another size than it listed");
    }
    append_to(file, bytes);
    offset += bytes.size();
  }
}

void download_into(const AskCoordinator& ask, const fs::path& out) {
  const std::vector<RunFileEntry> files = list_run(ask);
  const FolderLock lock(out);
  std::set<fs::path> names;
  double bytes = 0;
  for (const RunFileEntry& file : files) {
    names.insert(*fs::path(file.path).begin());
    bytes += static_cast<double>(file.bytes);
  }
  std::set<fs::path> reserved{plan_name, checkpoint_name, metrics_name, report_name};
  reserved.insert(names.begin(), names.end());
  for (const fs::path& name : reserved) {
    if (!fs::exists(fs::symlink_status(out / name))) continue;
    throw Error(fmt::format("{} already holds a run ({}); choose another --out", out.string(),
                            name.string()));
  }
  if (bytes > static_cast<double>(fs::space(out).available)) {
    throw Error(fmt::format("{} has no room for the run's {:.0f} bytes", out.string(), bytes));
  }

  const TemporaryFolder partial(out);
  for (std::uint32_t i = 0; i < files.size(); ++i) {
    download_file(ask, i, files[i].bytes, partial.path() / files[i].path);
  }
  // The user may delete the job next.
  for (const auto& entry : fs::recursive_directory_iterator(partial.path())) sync_to_disk(entry);
  for (const fs::path& name : names) fs::rename(partial.path() / name, out / name);
  sync_to_disk(out);
}

}  // namespace

void download_run(const AskCoordinator& ask, const fs::path& out) {
  if (out.empty()) throw Error("a fetch needs --out, the folder for the run");
  try {
    download_into(ask, out);
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("cannot write to {}: {}", out.string(), error.code().message()));
  }
}

}  // namespace weft::job
