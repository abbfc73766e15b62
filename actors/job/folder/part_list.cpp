#include "actors/job/folder/part_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/folder/evaluation_file.hpp"
#include "actors/job/folder/folder_lock.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/run_folder.hpp"
#include "runtime/base/file.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr int part_list_version = 1;
constexpr std::size_t max_part_list_bytes = 4 << 20;
constexpr std::array<std::string_view, 3> study_kinds{"run", "folds", "sweep"};
/// A sweep's run has folds, and those have baselines.
constexpr int max_part_depth = 3;

void remove_comparison(const fs::path& folder) {
  for (const char* name :
       {comparison_csv_name, comparison_json_name, evaluation_name, report_name, sweep_plan_name})
    fs::remove(folder / name);
}

/// Removes the temporary files that a killed process was writing, such as study.json.0badcafe.part.
void discard_drafts(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().stem().stem();
    const bool is_own = name == part_list_name || name == sweep_plan_name ||
                        name == comparison_csv_name || name == comparison_json_name;
    if (is_own && entry.path().extension() == ".part") fs::remove(entry);
  }
}

/// Removes what Weft has written in a part, and the folders that this leaves empty.
void remove_part(const fs::path& top, const fs::path& part, int depth) {
  const fs::path folder = top / part;
  if (depth > max_part_depth) throw Error(folder.string() + " is nested too deeply in studies");
  if (fs::is_directory(folder)) {
    const FolderLock lock(folder);
    if (const std::optional<PartRecord> record = read_part_record(folder)) {
      for (const auto* names : {&record->parts, &record->discarded}) {
        for (const std::string& name : *names) {
          if (name != ".") remove_part(folder, name, depth + 1);
        }
      }
      if (record->kind != StudyKind::run) remove_comparison(folder);
    }
    discard_drafts(folder);
    remove_run_files(folder);
    fs::remove(folder / part_list_name);
  }
  for (fs::path at = part; !at.empty(); at = at.parent_path()) rmdir((top / at).c_str());
}

}  // namespace

bool is_part_name(const fs::path& part) {
  const bool is_known = part.native().starts_with("baselines/") ||
                        part.native().starts_with("folds/") || part.native().starts_with("runs/");
  return is_known && part.native().find('\0') == std::string::npos &&
         std::ranges::none_of(part, [](const fs::path& name) {
           return name.empty() || name == "." || name == "..";
         });
}

std::optional<PartRecord> read_part_record(const fs::path& folder) {
  const fs::path file = folder / part_list_name;
  if (!fs::exists(fs::symlink_status(file))) return {};
  if (!fs::is_regular_file(file) || fs::file_size(file) > max_part_list_bytes) {
    throw Error(file.string() + " is not a list of Weft's runs; move it away");
  }
  std::ifstream in(file, std::ios::binary);
  if (!in) fail_with_errno("cannot read " + file.string());
  const std::string text{std::istreambuf_iterator<char>(in), {}};
  return in_context(file.string(), [&] { return parse_part_record(text); });
}

PartRecord parse_part_record(std::string_view text) {
  using Json = nlohmann::json;
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < 4;
  };
  PartRecord record;
  try {
    const Json json = Json::parse(text, is_shallow);
    if (!json.at("weft_study").is_number_integer() || json["weft_study"] > part_list_version) {
      throw Error("it needs a newer Weft");
    }
    const auto* const kind = std::ranges::find(study_kinds, json.at("kind").get<std::string>());
    if (kind == study_kinds.end()) throw Error("it is of an unknown kind");
    record.kind = static_cast<StudyKind>(kind - study_kinds.begin());
    json.at("parts").get_to(record.parts);
    json.at("discarded").get_to(record.discarded);
  } catch (const Json::exception&) {
    throw Error("it is damaged, or not a list of Weft's runs; move it away");
  }
  for (const auto* names : {&record.parts, &record.discarded}) {
    for (const std::string& name : *names) {
      if (is_part_name(name) || (name == "." && names == &record.discarded)) continue;
      throw Error(quote(name) + " is not the folder of a baseline, a fold or a sweep's run");
    }
  }
  return record;
}

PartList::PartList(fs::path folder) : folder_(std::move(folder)) {
  discard_drafts(folder_);
  const std::optional<PartRecord> record = read_part_record(folder_);
  exists_ = record.has_value();
  if (record) record_ = *record;
  if (!record_.discarded.empty()) finish_removal();
}

void PartList::check_resumable(StudyKind kind) const {
  if (kind == record_.kind || (!exists_ && file_of_run(folder_) == nullptr)) return;
  constexpr std::array titles{"a single run", "a cross-validation", "a sweep"};
  throw Error(fmt::format(
      "cannot resume: {} holds {}, and this job is {}; choose another --out, or use --overwrite",
      folder_.string(), titles.at(static_cast<std::size_t>(record_.kind)),
      titles.at(static_cast<std::size_t>(kind))));
}

void PartList::add(const std::string& part) {
  if (record_.parts.insert(part).second) save();
}

void PartList::replace(StudyKind kind, const std::string& first) {
  if (kind == StudyKind::run && !exists_) return;
  if (record_.kind != StudyKind::run) remove_comparison(folder_);
  record_.discarded = std::exchange(record_.parts, {});
  record_.discarded.erase(first);
  if (!first.empty()) record_.parts.insert(first);
  if (kind != StudyKind::run) record_.discarded.insert(".");
  record_.kind = kind;
  save();
  finish_removal();
}

void PartList::finish_removal() {
  for (const std::string& part : record_.discarded) {
    if (part == ".") {
      remove_run_files(folder_);
    } else {
      remove_part(folder_, part, 1);
    }
  }
  record_.discarded.clear();
  if (record_.kind != StudyKind::run || !record_.parts.empty()) return save();
  fs::remove(folder_ / part_list_name);
  exists_ = false;
}

void PartList::save() {
  const nlohmann::ordered_json json{
      {"weft_study", part_list_version},
      {"kind", study_kinds.at(static_cast<std::size_t>(record_.kind))},
      {"parts", record_.parts},
      {"discarded", record_.discarded}};
  const std::string text = json.dump(1) + '\n';
  detail::replace_file(folder_ / part_list_name, {std::as_bytes(std::span(text))});
  exists_ = true;
}

}  // namespace weft::job
