#pragma once

// sweep.json: the runs that a sweep is to have, from which its comparison can be made at any time.
// docs/formats.md gives the fields.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "actors/job/study/comparison.hpp"

namespace weft::job {

struct SweepPlan {
  struct Run {
    std::string name;
    std::string folder;   ///< Below the sweep's.
    std::string failure;  ///< Empty unless it has failed.
  };
  /// The runs of one combination.
  struct Row {
    std::string name;
    std::string variant;
    std::vector<std::string> values;  ///< For each of `keys`.
    std::int64_t rounds = 0;
    std::int64_t folds = 0;
    bool has_baselines = false;
    std::vector<Run> runs;
  };

  std::vector<std::string> keys;
  std::string best_metric;
  /// The note on what the seeds share, which holds unless data has changed or a site was missing.
  std::string same_rows;
  std::vector<std::string> notes;
  std::vector<std::string> failures;  ///< As in RunResult.
  std::vector<std::pair<std::string, std::string>> settings;
  std::vector<Row> rows;
};

/// Throws if the text is damaged or of a later version, or if a run could lead out of the folder.
SweepPlan parse_sweep_plan(std::string_view text);
SweepPlan read_sweep_plan(const std::filesystem::path& folder);
void write_sweep_plan(const std::filesystem::path& folder, const SweepPlan& plan);

/// Compares the plan's runs as they are in `folder` now, and writes the page to `page`. If that is
/// the folder's own report.html, it writes comparison.csv and comparison.json too.
Comparison report_sweep(const std::filesystem::path& folder, const SweepPlan& plan,
                        const std::filesystem::path& page);

}  // namespace weft::job
