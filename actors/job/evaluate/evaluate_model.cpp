// weft::evaluate_model: writes its options as a job, and runs that.

#include <fmt/format.h>

#include <algorithm>
#include <weft/evaluate.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/evaluation_job.hpp"
#include "actors/job/evaluate/run_evaluation.hpp"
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
  const SavedModel model =
      options.plan ? SavedModel{*options.plan, info_of(*options.plan).value_or(ModelInfo())}
                   : load_usable_model(options.model);
  std::string text = fmt::format("[model]\nfile = {}\n[evaluate]\n",
                                 to_toml(options.plan ? "a plan" : options.model.string()));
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
  return {std::move(text), with_info(model.plan, model.info)};
}

ModelEvaluation evaluate_model(const EvaluateOptions& options) {
  const auto [text, model] = evaluation_job(options);
  const Job job = Job::parse(
      text,
      {.listen = options.listen, .tls = options.tls, .insecure = options.insecure, .model = model});
  const RunOptions run{.out = options.out,
                       .overwrite = options.overwrite,
                       .stop = options.stop,
                       .on_message = options.on_message};
  try {
    auto [round, task, classes, labels, evaluations] =
        run_evaluation(job.state().config, RunControl(run));
    return {task, std::move(classes), std::move(labels), std::move(evaluations)};
  } catch (const Stopped&) {
    throw Error("the evaluation was stopped");
  }
}

}  // namespace weft
