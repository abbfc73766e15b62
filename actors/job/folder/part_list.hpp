#pragma once

// study.json: the runs that Weft has made inside a folder, for its baselines, its folds or its
// sweep. Only those are ever removed. docs/formats.md gives the fields.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace weft::job {

enum class StudyKind : std::uint8_t {
  run,  ///< One run, perhaps with baselines.
  folds,
  sweep,
};

/// What a study.json holds. A part is a path below the folder, such as "folds/2".
struct PartRecord {
  StudyKind kind = StudyKind::run;
  std::set<std::string> parts;
  /// Those of an older study that are being removed. "." stands for the folder's own files.
  std::set<std::string> discarded;
};

/// Throws if the text is damaged or of a later version, or if a part could lead out of its folder.
PartRecord parse_part_record(std::string_view text);

/// Reads a folder's study.json, if it has one.
std::optional<PartRecord> read_part_record(const std::filesystem::path& folder);
/// Whether it is a path below baselines/, folds/ or runs/, and cannot lead out of there.
bool is_part_name(const std::filesystem::path& part);

/// The parts of a folder, which the caller must keep locked.
class PartList {
 public:
  /// Finishes any removal that a killed process had begun.
  explicit PartList(std::filesystem::path folder);

  /// Whether the folder has a study.json.
  bool exists() const { return exists_; }
  StudyKind kind() const { return record_.kind; }
  /// Throws, with advice, if the folder has a study of another kind than that to be resumed.
  void check_resumable(StudyKind kind) const;

  /// Records a part before its first files are saved.
  void add(const std::string& part);
  /// Removes an older study in favour of one of `kind`: all its parts but `first`, which becomes
  /// the only one, and the folder's own files. A new run replaces the files of an older run by
  /// itself.
  void replace(StudyKind kind, const std::string& first = "");

 private:
  void save();
  void finish_removal();

  std::filesystem::path folder_;
  bool exists_ = false;
  PartRecord record_;
};

}  // namespace weft::job
