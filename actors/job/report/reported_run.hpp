#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "actors/job/folder/history.hpp"
#include "actors/job/report/results.hpp"

namespace weft::job {

/// All that a report shows of one folder: a run, a cross-validation, or the evaluation of a
/// finished model.
struct ReportedRun {
  /// Throws, naming the file, if the folder is none of those or a file is damaged.
  static ReportedRun load(const std::filesystem::path& folder);

  History history;  ///< It has rounds only for a run.
  std::optional<Results> results;
  std::vector<History> folds;
  std::vector<std::optional<Results>> fold_results;  ///< One for each of `folds`.
};

}  // namespace weft::job
