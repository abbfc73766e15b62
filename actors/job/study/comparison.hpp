#pragma once

// The means and standard deviations of runs that differ only in their seed, or in their fold.
// docs/experiments.md describes the files.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>
#include <weft/job.hpp>

#include "actors/job/folder/history.hpp"
#include "actors/job/report/html.hpp"

namespace weft::job {

/// Values by their names in metrics.jsonl.
using Figures = std::map<std::string, double>;

/// From the best to the worst.
enum class Outcome : std::uint8_t { finished, stopped_early, diverged, unfinished, failed };

/// 0 if no round was evaluated.
std::int64_t best_round_of(const History& history);

Outcome outcome_of(const RunResult& result);
std::string_view to_string(Outcome outcome);
/// Adds a part's rounds and failures to the whole job's.
void add_result(RunResult& whole, const RunResult& part);

/// One seed, or one fold.
struct Trial {
  std::string name;
  std::string path;  ///< Of its folder, from the comparison's.
  /// The runs that its figures are the mean of: its own, or those of its folds.
  std::vector<std::filesystem::path> runs;
  Outcome outcome = Outcome::finished;
  std::string reason;                 ///< Why it failed. It then has no figures.
  Figures last;                       ///< With the round's number as "round".
  Figures best;                       ///< Without epsilon: a run spends that of its last round.
  std::set<std::string> approximate;  ///< The metrics that are, as in Estimate.
  std::vector<std::string> notes;     ///< On what its sites have withheld.
  /// How it differs from the other trials, such as "was not evaluated at north".
  std::vector<std::string> remarks;

  bool has_figures() const { return outcome < Outcome::unfinished; }
};

/// A metric over the trials that have it.
struct Spread {
  double mean = 0;
  std::optional<double> deviation;  ///< The sample's, with n - 1. None for one trial.
  std::int64_t count = 0;
  bool approximate = false;  ///< Whether any trial's figure is.
};

struct ComparisonRow {
  std::string name;  ///< Empty if all the rows have the same settings.
  std::string variant;
  std::vector<std::string> values;  ///< For each of Comparison::keys.
  std::string model = "federated";  ///< Or "alone" or "pooled", for the baselines.
  std::vector<Trial> trials;

  std::string title() const;
  /// Such as "fedadam, seed 2".
  std::string title_of(const Trial& trial) const;
  /// A sentence for each remark of its trials.
  std::vector<std::string> remarks() const;
  /// Such as "5, 1 failed".
  std::string count_text() const;
  /// None if no trial has the metric. It is NaN if any trial's is not finite.
  std::optional<Spread> spread(Figures Trial::* round, const std::string& metric) const;
};

struct Comparison {
  std::string over;  ///< "seeds" or "folds".
  std::string best_metric;
  std::vector<std::string> keys;   ///< Of a sweep's grid.
  std::vector<std::string> notes;  ///< Sentences on how to read it.
  std::vector<ComparisonRow> rows;
  std::vector<std::string> failures;  ///< As in RunResult.

  /// Reads the trials' figures from their runs, and adds a row for them and for their baselines.
  void add(ComparisonRow row, const std::vector<Trial>& trials, bool has_baselines);
  /// Call this after the last add(). Finds the trials' remarks, and adds notes on the figures.
  void finish();
  std::vector<std::string> remarks() const;
  /// The metrics that any trial has, in the usual order. For the best round, never epsilon.
  std::vector<std::string> metrics(Figures Trial::* round = &Trial::last) const;
  /// The one or two that tell most: on the test rows if there are any, and else on the held-out
  /// rows.
  std::vector<std::string> main_metrics() const;
};

/// Such as "0.748 ± 0.027". It adds the count if some of the row's trials lack the metric.
std::string spread_text(const std::optional<Spread>& spread, const ComparisonRow& row);

/// The main metrics, for the console.
Rows comparison_table(const Comparison& comparison);
/// Writes comparison.csv and comparison.json.
void write_comparison(const std::filesystem::path& folder, const Comparison& comparison);
/// The HTML page of a sweep.
std::string comparison_page(const std::string& title, const Comparison& comparison,
                            const std::vector<std::pair<std::string, std::string>>& settings);

}  // namespace weft::job
