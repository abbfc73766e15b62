#pragma once

// A folder's evaluation.json. docs/formats.md gives the fields.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/job.hpp>

namespace weft::job {

inline constexpr const char* evaluation_name = "evaluation.json";

/// The evaluations of one model, or of the folds of a cross-validation.
struct EvaluationRecord {
  std::int64_t round = 0;  ///< The model's round. 0 for `weft evaluate`, and for combined folds.
  Task task = Task::other;
  std::vector<std::string> classes;  ///< Their names by number. Empty if they have none.
  std::vector<std::string> labels;   ///< The names of the label columns. Likewise.
  Evaluations evaluations;
};

/// A record with the names of the classes and labels of a preparation, if there is one.
EvaluationRecord evaluation_record(std::int64_t round, Task task,
                                   const std::optional<Preparation>& preparation,
                                   Evaluations evaluations);

/// The text of the file. Beside the counts, it has the estimates, for other programs to read.
std::string evaluation_text(const EvaluationRecord& record);
/// The same without the counts, and indented: what `weft evaluate --json` prints.
std::string estimates_text(const EvaluationRecord& record);
/// The reverse of evaluation_text(), without loss. Throws if the text is damaged, or of a later
/// version.
EvaluationRecord parse_evaluation(std::string_view text);

/// Replaces `folder`/evaluation.json atomically.
void write_evaluation(const std::filesystem::path& folder, const EvaluationRecord& record);
/// Reads `folder`/evaluation.json. None if there is no such file. An error names the file.
std::optional<EvaluationRecord> read_evaluation(const std::filesystem::path& folder);

}  // namespace weft::job
