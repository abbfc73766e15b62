// Job files, and runs of them: all that `weft train` does, for a program of your own.
//
//     weft::RunResult result = weft::run(weft::Job::load("job.toml"), {.out = "runs/a"});
//
// Link weft::job. The library prints nothing and handles no signal. Failures are thrown as an
// Error. Its message names an option by the matching flag of the `weft` command: --out for
// RunOptions::out.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/approval.hpp>
#include <weft/federation.hpp>
#include <weft/log.hpp>
#include <weft/parallel.hpp>
#include <weft/raw_data.hpp>
#include <weft/saved_model.hpp>
#include <weft/site_file.hpp>

namespace weft {

namespace job {
struct Confinement;
class SharedSites;
}  // namespace job

/// Settings that take the place of those in a job file.
struct JobOverrides {
  /// HOST:PORT. The job trains over the sites that dial in there, and not over simulated ones.
  std::optional<std::string> listen;
  TlsFiles tls;           ///< Each non-empty path replaces the one in [coordinator].
  bool insecure = false;  ///< Allows unencrypted links to addresses other than loopback.
  /// Replaces the `file` or the `layers` of [model], whose other keys still apply.
  std::optional<Plan> model;
  /// Replaces the name or the `file` of train.loss. Its `task` and `freeze` still apply.
  std::optional<Plan> loss;
  /// Each is "KEY=VALUE", as --set takes it: "train.optimizer.lr=0.01". The value is TOML, or else
  /// plain text. A relative path starts at the current folder.
  std::vector<std::string> set;
  std::vector<std::string> unset;  ///< Keys to remove, before those of `set` are applied.
  /// For Weft's own use: set for a job that was submitted to a Coordinator.
  std::shared_ptr<const job::Confinement> confinement;
};

/// What a job would do, as `weft inspect` shows it.
struct JobInspection {
  Proposal proposal;  ///< What a site's owner is asked to approve.
  bool has_raw_data = false;
  /// If the job first surveys the sites' raw data: the fingerprint of the survey alone.
  std::optional<std::string> survey_fingerprint;
  /// If the sites are simulated: what that survey finds.
  std::optional<Preparation> surveyed;
  /// None if the model's input depends on data that only real sites have.
  std::optional<TrainingConfig> training;
  /// For a job with [parallel], which has no `proposal`: its stages, and ParallelTrainer::warnings.
  std::vector<ParallelStage> stages;
  std::vector<std::string> warnings;
};

/// A checked job file. docs/jobs.md describes its keys. Immutable, cheap to copy, and thread-safe.
/// A job may be run any number of times.
class Job {
 public:
  /// Checks every key, and builds the model unless the sites' raw data decides its input. An error
  /// names the file, the line and the key. Opens no data file.
  static Job load(const std::filesystem::path& file, const JobOverrides& overrides = {});
  /// The same for the text of a job file. An error names the key. Relative paths start at the
  /// current folder.
  static Job parse(std::string_view text, const JobOverrides& overrides = {});

  std::int64_t rounds() const;
  /// Whether it has [parallel], so that its rounds run on nodes and not at sites.
  bool is_parallel() const;
  /// Describes the job without training it or contacting a site. If the job simulates sites on raw
  /// data, this reads that data.
  JobInspection inspect() const;

  /// For Weft's own use.
  struct State;
  explicit Job(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// The metrics of a round's model, on the rows that the job's [evaluate] names. The errors of a
/// regression are in the label's own unit.
struct Evaluations {
  std::optional<Evaluation> test;          ///< On the coordinator's test rows.
  std::optional<SiteEvaluations> holdout;  ///< On the rows that the sites hold out.
};

/// A round that has been saved in the run's folder.
struct RoundReport {
  RoundResult result;
  Evaluations evaluations;
};

/// How far the sites are with a round, or with its evaluation.
struct RunProgress {
  std::int64_t round = 0;
  double fraction = 0;  ///< From 0 to 1.
  double seconds = 0;   ///< Since the round or the evaluation began.
};

/// A line for people, such as "waiting for 3 sites", or a warning about a straggler.
struct RunMessage {
  LogLevel level = LogLevel::info;
  std::string text;
  std::string site;  ///< The simulated site process that logged it, if any.
};

/// One of the runs of a job that has baselines, folds or a sweep. docs/experiments.md describes
/// them.
struct RunPart {
  std::string name;  ///< For people, such as "fold 2 of 5" or "north alone".
  std::filesystem::path folder;
  std::int64_t rounds = 0;   ///< The most that it will have.
  bool is_baseline = false;  ///< If so, `on_start` and `on_round` are not called for it.
};

/// The callbacks are called on the thread that called run(), under no lock, and may be empty. If
/// one throws, the run fails with that exception, and the rounds so far stay saved.
struct RunOptions {
  /// The run's folder. It must hold no run, unless `resume` or `overwrite` is set.
  std::filesystem::path out;
  bool resume = false;     ///< Continue from the folder's checkpoint, if it has one.
  bool overwrite = false;  ///< Replace the folder's run, once the first new round is saved.
  /// A request to stop ends the run soon. The round that is running is dropped, unless
  /// the job has [parallel], which writes a checkpoint after its current step.
  std::stop_token stop;
  std::function<void()> on_start;  ///< Called once the sites have accepted the job.
  std::function<void(const RoundReport&)> on_round;
  std::function<void(const RunProgress&)> on_progress;  ///< About 20 times a second.
  /// If this is empty, messages go to the handler of <weft/log.hpp>.
  std::function<void(const RunMessage&)> on_message;
  /// Where simulated sites train: by default the CPU. The local nodes of [parallel] take the GPUs
  /// in turn from this one, by default if there are any.
  std::optional<Device> device;
  std::optional<std::filesystem::path> trace;  ///< A file for a timeline, which Perfetto opens.
  /// The path of the `weft` command, to start a process for each simulated site or local node. If
  /// it is empty, they run in this process, with bit-identical results.
  std::filesystem::path site_program;
  /// Called before each baseline, fold or run of a sweep that has rounds left to train. The other
  /// callbacks are then about that run.
  std::function<void(const RunPart&)> on_part;
  /// For Weft's own use: the sites of a Coordinator, in place of the run's own.
  job::SharedSites* shared_sites = nullptr;
};

/// Of a job with folds or a sweep, `rounds` is the sum over its runs, and there is no best round,
/// last round or model.
struct RunResult {
  /// The number of the run's last saved round, counting those before a resume. 0 if none.
  std::int64_t rounds = 0;
  bool stopped = false;  ///< Whether the stop token ended the run before its last round.
  /// Whether the loss grew so large that the last model is useless.
  bool diverged = false;
  /// The round with the least loss, or the best `best_metric`, on the held-out rows or else on the
  /// test rows. The folder keeps it as best.plan. 0 if the job evaluates on neither.
  std::int64_t best_round = 0;
  std::optional<RoundReport> last_round;  ///< None if this call saved no round.
  std::optional<Plan> model;              ///< The folder's model.plan. None if `rounds` is 0.
  bool stopped_early = false;  ///< Whether `early_stopping` ended the run before its last round.
  /// The baselines and the runs of a sweep that failed, each with its cause. The others went on.
  std::vector<std::string> failures;
  /// Tables for people, each with its heading as the first row: the sites beside their baselines,
  /// the folds, or the comparison of a sweep.
  std::vector<std::vector<std::vector<std::string>>> tables;
};

/// Trains a job, and waits until it has finished or is stopped. After each round the folder has the
/// model, a checkpoint, the metrics and the report. Runs in different folders may run concurrently.
RunResult run(const Job& job, const RunOptions& options);

/// The metrics that an evaluation has, under the names of metrics.jsonl: "loss", "accuracy", ...
std::vector<std::pair<std::string, double>> named_metrics(const Evaluation& evaluation);

/// Describes a preparation in one line, such as "108 inputs a row, with 8 columns of categories; 2
/// classes: ...".
std::string describe(const Preparation& preparation);

/// Writes one HTML page about the runs in these folders. Returns the main metrics as the rows of a
/// table, with a column for each run.
std::vector<std::vector<std::string>> write_report(const std::vector<std::filesystem::path>& runs,
                                                   const std::filesystem::path& out);

/// A data file, and what `weft init` is told about it. A column is a name, or a number from 1.
struct DataDescription {
  std::filesystem::path file;
  std::optional<std::string> label;  ///< A column. For an array, the file of its labels.
  std::vector<std::string> ignore;
  std::vector<std::string> categories;
  FileFormat format;
  std::vector<std::string> more_labels;  ///< For a table with several label columns.
  /// For survival: the column that says whether the event happened. `label` is then the time.
  std::optional<std::string> event;
};

/// The text of a first job file for that data, with a small model of the right size.
std::string suggest_job(const DataDescription& data);

}  // namespace weft
