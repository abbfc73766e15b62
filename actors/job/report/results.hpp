#pragma once

// A model's evaluation beside those of its baselines, from the evaluation.json files of a folder.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/evaluation.hpp>

#include "actors/job/folder/evaluation_file.hpp"

namespace weft::job {

/// One set of rows, and how each model does on them.
struct Cohort {
  std::string name;
  Evaluation model;
  std::optional<Evaluation> alone;   ///< Of the model that the site trained by itself.
  std::optional<Evaluation> pooled;  ///< Of the model that was trained on all rows together.
};

struct Results {
  /// None if the folder has no evaluation.json. Throws if that or a baseline's is damaged.
  static std::optional<Results> load(const std::filesystem::path& folder);

  EvaluationRecord record;
  /// The rows of all sites together or, if the sites evaluate nothing, the test rows. Over the
  /// sites' rows, `alone` scores each row by its own site's baseline.
  Cohort all;
  /// Each site on its own rows or, if the sites evaluate nothing, its baseline on the test rows.
  std::vector<Cohort> sites;
  std::optional<Cohort> test;  ///< The test rows, if `all` has the sites' rows.
  /// False for the evaluation of a finished model.
  bool is_of_training = false;

  bool is_at_sites() const { return record.evaluations.holdout.has_value(); }
  bool has_baselines() const;
};

/// The models that a cohort has, each with its name for people: "Federated", "Alone" or "Pooled".
std::vector<std::pair<std::string, const Evaluation*>> models_of(const Cohort& cohort);

/// The sites by the model's value of a metric. Those without a value come last.
std::vector<const Cohort*> worst_first(const std::vector<Cohort>& sites, const std::string& metric);
/// The sites that a report shows: all of them, or the worst 50.
std::vector<const Cohort*> shown_sites(const Results& results);

/// The metrics that sum up such an evaluation, the most telling first: AUC and accuracy, say.
std::vector<std::string> main_metrics(const Evaluation& evaluation);

/// None if the evaluation lacks a finite value. Over several sites, "concordance" gives the
/// concordance within the sites.
std::optional<Estimate> estimate_of(const std::optional<Evaluation>& evaluation,
                                    const std::string& metric);

/// The number of rows that a metric is of, such as "258 of 301". An AUC lacks those of the sites
/// and folds that sent no scores.
std::string covered_rows(const Evaluation& evaluation, std::string_view metric);

/// Whether a model of two classes gives all these rows one class or, from binned scores, nearly
/// all.
bool gives_one_class(const Evaluation& evaluation);

/// The model's metric minus the same metric of a site's own baseline.
struct Difference {
  enum class Verdict : std::uint8_t { better, worse, unclear };

  Estimate estimate;
  Verdict verdict = Verdict::unclear;  ///< Unclear unless the interval leaves out 0.
};

/// None unless both models have the metric. The interval combines the two models' intervals as
/// Newcombe (1998) does for independent samples. Both are scored on the same rows, so it is wider
/// than a paired interval, which would need each row's scores.
std::optional<Difference> difference(const Cohort& cohort, const std::string& metric);

/// A metric's value, to the digits that a report shows, or to those of the value `beside` it.
std::string value_text(double value, std::optional<double> beside = {});
/// Such as "0.803 to 0.912". Empty without an interval.
std::string interval_text(const Estimate& estimate);
/// Such as "0.861 (0.803 to 0.912)", with "~" in front of an approximate value.
std::string estimate_text(const std::optional<Estimate>& estimate);

}  // namespace weft::job
