// Scores a finished model on a file, or at sites: all that `weft evaluate` does. See
// docs/evaluation.md.
//
//     const weft::ModelEvaluation result = weft::evaluate_model(
//         {.model = "runs/a", .dataset = "patients", .sites = {"north.example.org:7701"}});
//     for (const weft::Estimate& metric : weft::estimates(result.all())) ...
//
// Link weft::job. Failures are thrown as an Error, whose message names a setting by its key in a
// job file. Thread-safe.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>
#include <weft/evaluation.hpp>
#include <weft/job.hpp>

namespace weft {

class CoordinatorClient;

/// What to evaluate, and where. It needs either `inputs` or `dataset`.
struct EvaluateOptions {
  std::filesystem::path model;  ///< A run's folder, a .plan or an .onnx.
  std::optional<Plan> plan;     ///< In place of `model`. Its ModelInfo has any preparation.
  /// Whether a run's folder stands for its best round, and not for its last.
  bool best = false;

  /// One file, or NAME=FILE for each of the model's inputs. A table, a text or images bring their
  /// labels, as the model's preparation names them.
  std::vector<std::string> inputs;
  std::filesystem::path labels;  ///< The labels of arrays.
  FileFormat format;             ///< How to parse a table or a text, and where the masks are.

  std::string dataset;                     ///< The name under which the sites publish their rows.
  std::vector<std::string> sites;          ///< The [NAME@]HOST:PORT of each site that listens.
  std::optional<std::string> listen;       ///< HOST:PORT, for sites that dial in.
  std::optional<std::int64_t> site_count;  ///< How many of those to wait for. By default 1.
  /// The fewest sites that must accept and give metrics. By default all must accept.
  std::optional<std::int64_t> quorum;
  /// How long to wait for the sites, and for their owners' approval. By default an hour.
  std::optional<std::chrono::duration<double>> patience;
  TlsFiles tls;
  bool insecure = false;
  bool all_rows = false;  ///< Whether a site with a test split evaluates on its other rows instead.

  /// "classes", "binary", "regression", "segmentation" or "survival". If it is empty, the model's
  /// preparation or its run tells, or else the shapes of its output and of the labels.
  std::string task;
  std::string group;  ///< A column of ids. Rows with the same id count as one person.
  std::vector<std::string> varies_by_site;  ///< Added to those of the model's recipe.

  /// A folder for evaluation.json and report.html. If it is empty, nothing is written.
  std::filesystem::path out;
  bool overwrite = false;  ///< Whether an earlier evaluation in `out` may be replaced.
  std::stop_token stop;    ///< A request to stop ends the call soon, with an Error.
  /// As in RunOptions.
  std::function<void(const RunMessage&)> on_message;
};

/// Which model an evaluation is of.
struct ScoredModel {
  /// The file's name, after that of its folder if that is a run's. Empty for a plan in memory.
  std::string file;
  std::int64_t round = 0;       ///< The round of a run's model, or 0.
  std::int64_t best_round = 0;  ///< That run's best round, or 0.

  /// A sentence that names the file and the round, and the best round if that is another.
  std::string sentence() const;
};

struct ModelEvaluation {
  Task task = Task::other;
  std::vector<std::string> classes;  ///< Their names by number, if the model has them.
  std::vector<std::string> labels;   ///< The names of the label columns, likewise.
  /// A file's metrics are in `test`, and those of sites in `holdout`.
  Evaluations evaluations;
  ScoredModel model;  ///< After load(), it has only the round.

  /// The metrics of all the sites together, or else of the file.
  const Evaluation& all() const;
  /// Tables for people, each with its heading as the first row: the metrics with their intervals,
  /// and then the figures of each class or label, if there are several.
  std::vector<std::vector<std::vector<std::string>>> tables() const;
  /// Sentences on which model was scored, and on what the tables leave out or only estimate.
  std::vector<std::string> notes() const;
  /// As evaluation.json, without the counts.
  std::string json() const;

  /// Reads the evaluation.json in the folder of an evaluation or of a run. Throws if there is none.
  static ModelEvaluation load(const std::filesystem::path& folder);
};

/// Waits for the sites, and for their owners' approval.
ModelEvaluation evaluate_model(const EvaluateOptions& options);
/// The same as a job at a lasting coordinator, whose sites `sites` names. The job goes on if this
/// call fails. Of the options, `tls`, `insecure` and `stop` are not used, and `listen` and
/// `overwrite` are refused.
ModelEvaluation evaluate_model(const EvaluateOptions& options,
                               const CoordinatorClient& coordinator);

/// The same evaluation as a job, for Job::parse or a Submission. `model` takes the place of the
/// text's model.file, as in JobOverrides.
struct EvaluationJob {
  std::string text;
  Plan model;
  ScoredModel scored;
};
EvaluationJob evaluation_job(const EvaluateOptions& options);

}  // namespace weft
