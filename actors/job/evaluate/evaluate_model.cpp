// weft::evaluate_model: writes its options as a job, and runs that.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <weft/coordinator_client.hpp>
#include <weft/evaluate.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/evaluation_job.hpp"
#include "actors/job/evaluate/run_evaluation.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/model_inputs.hpp"

namespace weft {
namespace {

using namespace job;

std::string toml_list(const std::vector<std::string>& texts) {
  std::vector<std::string> quoted;
  quoted.reserve(texts.size());
  for (const std::string& text : texts) quoted.push_back(to_toml(text));
  return fmt::format("[{}]", fmt::join(quoted, ", "));
}

void check_choice(const EvaluateOptions& options) {
  if (options.inputs.empty() == options.dataset.empty()) {
    throw Error("an evaluation needs either a file, or --dataset for the rows of sites");
  }
  const bool names_sites = !options.sites.empty() || options.listen || options.site_count ||
                           options.quorum || options.patience || options.all_rows;
  if (options.dataset.empty() && names_sites) {
    throw Error("the settings for sites need --dataset, and cannot go with a file");
  }
  if (!options.dataset.empty() && !options.labels.empty()) {
    throw Error("--labels is for a file; the sites have their own");
  }
  if (!options.sites.empty() && options.site_count) {
    throw Error("--sites takes either the sites' addresses, or how many dial in");
  }
}

/// The file that the options choose.
std::filesystem::path chosen_file(const EvaluateOptions& options) {
  std::error_code ignored;
  const bool is_folder = !options.plan && std::filesystem::is_directory(options.model, ignored);
  if (!options.best) return is_folder ? options.model / plan_name : options.model;
  if (!is_folder) throw Error("--best needs a run's folder as the model");
  if (!std::filesystem::exists(options.model / best_plan_name, ignored)) {
    throw Error(fmt::format("{} has no {}: only a run with [evaluate], and without folds, has one",
                            options.model.string(), best_plan_name));
  }
  return options.model / best_plan_name;
}

ScoredModel scored_model(const std::filesystem::path& file) {
  ScoredModel model{file.filename()};
  if (model.file != plan_name && model.file != best_plan_name) return model;
  const std::filesystem::path folder =
      std::filesystem::absolute(file).lexically_normal().parent_path();
  try {
    const std::int64_t last = History::load(folder).rounds;
    if (const auto best = read_evaluation(folder)) model.best_round = best->round;
    model.round = model.file == plan_name ? last : model.best_round;
  } catch (const Error&) {
    return model;  // The plan has been copied out of its run, or the run's files are damaged.
  }
  model.file = folder.filename() / model.file;
  return model;
}

/// A new folder in the temporary directory, which is removed with all that it holds.
class FetchedFolder {
 public:
  FetchedFolder() {
    std::string name = std::filesystem::temp_directory_path() / "weft-evaluate-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw Error("cannot make the folder " + name);
    path_ = name;
  }
  FetchedFolder(const FetchedFolder&) = delete;
  FetchedFolder& operator=(const FetchedFolder&) = delete;
  ~FetchedFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// The task of the run that the model's file belongs to, if that run has evaluated it.
std::string task_of_run(const std::filesystem::path& model) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(model, ignored);
  if (!is_folder && model.filename() != plan_name && model.filename() != best_plan_name) return "";
  try {
    const auto record = read_evaluation(is_folder ? model : model.parent_path());
    return std::string(record ? task_key(record->task) : "");
  } catch (const Error&) {
    return "";  // A damaged file must not make the model beside it unusable.
  }
}

std::string file_keys(const EvaluateOptions& options, const SavedModel& model) {
  const std::optional<Preparation>& preparation = model.info.preparation;
  const NamedFiles inputs = input_files(options.inputs, model.plan, model.info);
  const std::filesystem::path& first = inputs.begin()->second;
  if (preparation && inputs.size() == 1 && !is_npy(first) && options.labels.empty()) {
    RawFile file{preparation->recipe().kind, first, options.format};
    file.format.column = column_of(file.format.column);
    return raw_file_to_toml(file) + '\n';
  }
  std::error_code ignored;
  if (is_table(first) || std::filesystem::is_directory(first, ignored)) {
    throw Error(preparation
                    ? fmt::format("{} has its own labels, so leave out --labels", first.string())
                    : fmt::format("the model has no preparation that makes rows of {}, so "
                                  "it takes an array, and --labels",
                                  first.string()));
  }
  if (options.labels.empty()) {
    throw Error(fmt::format("{} needs --labels, the file of its labels", first.string()));
  }
  return array_files_to_toml("features", inputs) + '\n' +
         array_files_to_toml("labels", {{"labels", options.labels}}) + '\n';
}

std::string site_keys(const EvaluateOptions& options) {
  std::string text = fmt::format("dataset = {}\n", to_toml(options.dataset));
  if (options.all_rows) text += "test_split = false\n";
  text += "[federation]\n";
  if (!options.sites.empty()) text += fmt::format("sites = {}\n", toml_list(options.sites));
  if (options.site_count) text += fmt::format("sites = {}\n", *options.site_count);
  if (options.quorum) text += fmt::format("quorum = {}\n", *options.quorum);
  if (options.patience) text += fmt::format("patience = {}\n", options.patience->count());
  return text;
}

}  // namespace

EvaluationJob evaluation_job(const EvaluateOptions& options) {
  check_choice(options);
  const std::filesystem::path file = chosen_file(options);
  const SavedModel model =
      options.plan ? SavedModel{*options.plan, info_of(*options.plan).value_or(ModelInfo())}
                   : load_usable_model(options.best ? file : options.model);
  std::string text = fmt::format("[model]\nfile = {}\n[evaluate]\n",
                                 to_toml(options.plan ? "a plan" : file.string()));
  const bool asks_run = options.task.empty() && !options.plan && !model.info.preparation;
  if (const std::string task = asks_run ? task_of_run(options.model) : options.task;
      !task.empty()) {
    text += fmt::format("task = {}\n", to_toml(task));
  }
  if (!options.group.empty())
    text += fmt::format("group = {}\n", to_toml(column_of(options.group)));
  if (std::vector<std::string> columns = options.varies_by_site; !columns.empty()) {
    std::ranges::transform(columns, columns.begin(), column_of);
    text += fmt::format("varies_by_site = {}\n", toml_list(columns));
  }
  text += options.dataset.empty() ? file_keys(options, model) : site_keys(options);
  return {std::move(text), with_info(model.plan, model.info),
          options.plan ? ScoredModel() : scored_model(file)};
}

ModelEvaluation evaluate_model(const EvaluateOptions& options) {
  const auto [text, model, scored] = evaluation_job(options);
  const Job job = Job::parse(
      text,
      {.listen = options.listen, .tls = options.tls, .insecure = options.insecure, .model = model});
  const RunOptions run{.out = options.out,
                       .overwrite = options.overwrite,
                       .stop = options.stop,
                       .on_message = options.on_message};
  try {
    auto [round, task, classes, labels, evaluations] =
        run_evaluation(job.state().config, RunControl(run), scored);
    return {task, std::move(classes), std::move(labels), std::move(evaluations), scored};
  } catch (const Stopped&) {
    throw Error("the evaluation was stopped");
  }
}

ModelEvaluation evaluate_model(const EvaluateOptions& options,
                               const CoordinatorClient& coordinator) {
  if (options.dataset.empty() || options.listen || options.overwrite) {
    throw Error("--to needs --dataset, and cannot go with --listen or --overwrite");
  }
  std::error_code ignored;
  if (!options.out.empty() && std::filesystem::exists(options.out / evaluation_name, ignored)) {
    throw Error(fmt::format("{} has an {} already; choose another --out", options.out.string(),
                            evaluation_name));
  }
  const RunOptions run{.on_message = options.on_message};
  const RunControl control(run);
  const auto [text, model, scored] = evaluation_job(options);
  const std::string id =
      coordinator.submit({.text = text, .name = "evaluation", .model = model}).id;
  control.info(
      fmt::format("queued as job {0}; it goes on if this is stopped, until weft cancel {0}", id));
  const JobInfo ended = coordinator.wait(id, [&](const JobLogLine& line) {
    // The error below says why the job has ended.
    if (line.text.starts_with("failed: ") || line.text.starts_with("rejected: ")) return;
    control.send({line.level, line.text});
  });
  if (ended.state != JobState::finished) {
    throw Error(fmt::format("job {} {}{}: {}", id, ended.state == JobState::failed ? "" : "was ",
                            to_string(ended.state), ended.reason));
  }
  const FetchedFolder scratch;
  const std::filesystem::path folder = options.out.empty() ? scratch.path() / "run" : options.out;
  coordinator.fetch(id, folder);
  if (!options.out.empty()) record_model(folder, scored);
  ModelEvaluation result = ModelEvaluation::load(folder);
  result.model = scored;
  return result;
}

}  // namespace weft
