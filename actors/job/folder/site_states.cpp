#include "actors/job/folder/site_states.hpp"

#include <algorithm>
#include <utility>

#include "actors/job/folder/run_files.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr const char* jobs_name = "jobs";
constexpr const char* audit_name = "audit.jsonl";

/// The folder's entries, sorted. None if the folder cannot be read.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (fs::directory_iterator at(folder, error); !error && at != end(at); at.increment(error)) {
    entries.push_back(at->path());
  }
  std::ranges::sort(entries);
  return entries;
}

/// Removes a file or folder and ignores errors: leftovers are harmless, and the next new run tries
/// again.
void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

/// Removes all but the newest job states. Weft 0.1 kept the state of every run that it replaced,
/// until a site had no room for another. The state of the folder's current run is among the newest.
void make_room(std::vector<fs::path>& jobs) {
  constexpr std::size_t most = 200;
  if (jobs.size() <= most) return;
  std::ranges::sort(jobs, std::greater(), [](const fs::path& job) {
    std::error_code ignored;
    return fs::last_write_time(job, ignored);
  });
  for (; jobs.size() > most; jobs.pop_back()) discard(jobs.back());
}

}  // namespace

SiteStates::SiteStates(fs::path folder, bool is_new_run)
    : folder_(std::move(folder)), is_saved_(!is_new_run) {
  if (!is_new_run) return;
  for (const fs::path& site : entries_of(folder_)) {
    const std::string name = site.filename();
    if (!name.starts_with("site-")) continue;
    OldSite& old = old_[name];
    old.jobs = entries_of(site / jobs_name);
    std::error_code error;
    const std::uintmax_t bytes = fs::file_size(site / audit_name, error);
    if (!error) old.audit_bytes = bytes;
  }
}

SiteStates::~SiteStates() {
  if (is_saved_ || in_use_.empty()) return;
  std::error_code ignored;
  for (const std::string& name : in_use_) {
    const auto old = old_.find(name);
    if (old == old_.end()) {
      discard(folder_ / name);
      continue;
    }
    for (const fs::path& job : entries_of(folder_ / name / jobs_name)) {
      if (std::ranges::count(old->second.jobs, job) == 0) discard(job);
    }
    fs::resize_file(folder_ / name / audit_name, old->second.audit_bytes, ignored);
  }
  if (!fs::is_symlink(folder_, ignored)) fs::remove(folder_, ignored);  // Only if it is empty.
}

fs::path SiteStates::state_dir(const std::string& site) {
  in_use_.insert(site);
  if (const auto old = old_.find(site); old != old_.end()) make_room(old->second.jobs);
  return fs::absolute(folder_ / site);
}

void SiteStates::drop_old_run() {
  is_saved_ = true;
  const std::map<std::string, OldSite> sites = std::exchange(old_, {});
  for (const auto& [name, old] : sites) {
    // Every site has an audit log. A folder without one belongs to the user.
    if (old.audit_bytes == 0) continue;
    for (const fs::path& job : old.jobs) discard(job);
    if (!in_use_.contains(name)) discard(folder_ / name);
  }
  std::error_code ignored;
  if (!sites.empty() && !fs::is_symlink(folder_, ignored)) fs::remove(folder_, ignored);
}

std::vector<fs::path> site_models(const fs::path& folder) {
  std::vector<fs::path> models;
  for (const fs::path& site : entries_of(folder)) {
    for (const fs::path& job : entries_of(site / jobs_name)) {
      std::error_code ignored;
      if (fs::exists(job / plan_name, ignored)) models.push_back(job / plan_name);
    }
  }
  return models;
}

}  // namespace weft::job
