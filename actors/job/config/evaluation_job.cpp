#include "actors/job/config/evaluation_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "actors/job/config/array_files.hpp"
#include "actors/job/config/federation.hpp"
#include "actors/job/config/loss.hpp"
#include "actors/job/config/plan_setting.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::job {
namespace {

struct EvaluatedTask {
  std::string_view name;
  Task task;
  std::string_view loss;  ///< A model's file does not hold the loss that it was trained with.
};

constexpr std::array evaluated_tasks{
    EvaluatedTask{"classes", Task::classes, "cross_entropy"},
    EvaluatedTask{"binary", Task::binary, "bce_with_logits"},
    EvaluatedTask{"regression", Task::regression, "mse"},
    EvaluatedTask{"segmentation", Task::segmentation, "cross_entropy"},
    EvaluatedTask{"survival", Task::survival, "cox"},
};

/// The instruction that gives a value, if it is that op.
const detail::Instruction* made_by(const detail::Program& program, detail::Id value, Op op) {
  const auto found = std::ranges::find_if(program.instructions, [&](const auto& instruction) {
    return instruction.op == op && instruction.outputs.at(0) == value;
  });
  return found == program.instructions.end() ? nullptr : &*found;
}

/// The model with only its first output. If that `is_logits` and the model ends in a softmax or a
/// sigmoid, as many exported ones do, the output is taken from before it.
Plan with_scored_output(const Plan& model, bool is_logits) {
  detail::PlanData plan = model.data();
  const auto outputs = static_cast<std::ptrdiff_t>(plan.output_count());
  for (detail::Program* program : {&plan.training, &plan.evaluation}) {
    std::vector<detail::Id>& ids = program->outputs;
    ids.erase(ids.begin() + 1, ids.begin() + outputs);
    if (!is_logits) continue;
    const detail::Instruction* last = made_by(*program, ids[0], Op::exp);
    if (last == nullptr || made_by(*program, last->inputs[0], Op::log_softmax) == nullptr) {
      last = made_by(*program, ids[0], Op::sigmoid);
    }
    if (last != nullptr && program->specs[last->inputs[0]] == program->specs[ids[0]]) {
      ids[0] = last->inputs[0];
    }
  }
  plan.output_names.resize(std::min<std::size_t>(plan.output_names.size(), 1));
  plan.check();
  return Plan(std::make_shared<const detail::PlanData>(std::move(plan)));
}

/// The task that the shapes of an output and of its labels imply.
Task task_of_labels(const Shape& output, const Tensor& labels) {
  if (output.rank() > 3) return Task::segmentation;
  const std::int64_t rows = labels.size(0);
  const std::int64_t each = rows == 0 ? 1 : std::int64_t{labels.numel()} / rows;
  Dim scores = 1;
  for (std::size_t axis = 1; axis < output.rank(); ++axis) scores = scores * output[axis];
  if (scores == Dim(1) && each == 2) return Task::survival;
  if (scores != Dim(each)) return Task::classes;
  const auto is_binary = [](double label) { return label == 0 || label == 1; };
  return std::ranges::all_of(labels.values<double>(), is_binary) ? Task::binary : Task::regression;
}

Task read_evaluated_task(const Setting& keys, const JobConfig& job, const Shape& output,
                         const std::optional<Preparation>& preparation) {
  const auto key = keys.find("task");
  if (preparation) {
    const Task own = preparation->recipe().task;
    if (key && key->choose(evaluated_tasks).task != own) {
      key->fail(fmt::format("must be {}, for which the model's preparation makes the labels",
                            task_key(own)));
    }
    return own;
  }
  if (key) return key->choose(evaluated_tasks).task;
  if (job.evaluation) {
    const std::filesystem::path& file = job.evaluation->labels.begin()->second;
    const Tensor labels = load_tensor(file);
    if (labels.rank() == 0) throw Error(file.string() + " has no rows");
    return task_of_labels(output, labels);
  }
  if (output.rank() > 3) return Task::segmentation;
  if (output.rank() > 1 && output[output.rank() - 1] != Dim(1)) return Task::classes;
  keys.fail(
      "needs a task, or --task, since the model gives one number and does not say what it means: "
      "binary, regression or survival");
}

void set_evaluated_loss(JobConfig& job) {
  const Shape output = job.training.model.outputs()[0].shape;
  const bool is_by_pixel = job.task == Task::segmentation;
  const bool has_one_logit = is_by_pixel && output.rank() > 1 && output[1] == Dim(1);
  const auto* type = std::ranges::find(evaluated_tasks, has_one_logit ? Task::binary : job.task,
                                       &EvaluatedTask::task);
  const Setting train = Setting::parse(fmt::format("loss = {}", to_toml(type->loss)),
                                       fmt::format("the task {}", task_key(job.task)));
  const Loss loss = read_loss(train, job.training.model, job.recipe, is_by_pixel);
  job.training.loss = loss.plan;
  job.classes = loss.classes;
  job.ignored_label = loss.ignored_label;
}

/// Reads the files to evaluate on. Arrays are taken as they are, whatever the preparation.
DataFiles read_evaluated_files(const Setting& keys, const std::optional<Preparation>& preparation) {
  const std::optional<RawFile> raw = read_raw_file(keys);
  if (!raw) return {read_array_files(keys, "features"), read_array_files(keys, "labels")};
  if (!preparation) keys.fail("needs features and labels, since the model has no preparation");
  const Recipe& recipe = preparation->recipe();
  if (raw->kind != recipe.kind) {
    keys.fail(fmt::format("needs the key {}, which the model was trained on", key_of(recipe.kind)));
  }
  if (recipe.task == Task::segmentation && raw->format.masks.empty() &&
      raw->format.mask_column.empty()) {
    keys.fail("needs masks, or --masks, the folder of the images' masks");
  }
  return {.raw = raw};
}

void read_evaluating_sites(const Setting& top, const Setting& keys, JobConfig& job) {
  for (const char* key : {"features", "labels", "table", "text", "images", "masks"}) {
    if (const auto file = keys.find(key)) file->fail("cannot go with dataset; keep one of them");
  }
  job.training.dataset = keys["dataset"].text();
  const auto split = keys.find("test_split");
  job.holdout.rows = split && !split->boolean() ? HeldRows::all : HeldRows::test_split;
  top["federation"].with_keys({"rounds", "sites", "quorum", "deadline", "patience"});
  read_federation(top["federation"], job);
  if (const auto coordinator = top.find("coordinator")) read_coordinator(*coordinator, job);
}

void read_row_keys(const Setting& keys, JobConfig& job) {
  for (const char* name : {"group", "varies_by_site"}) {
    const auto key = keys.find(name);
    if (key && (!job.recipe || job.recipe->kind == DataKind::text)) {
      key->fail("needs data that is a table or a list of images");
    }
  }
  if (const auto group = keys.find("group")) job.holdout.group = read_column(*group);
  if (const auto columns = keys.find("varies_by_site")) {
    for (const Setting& column : columns->list()) {
      job.recipe.value().varies_by_site.push_back(read_column(column));
    }
    job.preparation = KeptPreparation{job.preparation.value()}.with_recipe(*job.recipe);
  }
}

}  // namespace

std::string_view task_key(Task task) {
  const auto* found = std::ranges::find(evaluated_tasks, task, &EvaluatedTask::task);
  return found == evaluated_tasks.end() ? "" : found->name;
}

bool is_evaluation_job(const Setting& file) {
  const auto has = [&](const char* table, const char* key) {
    const auto found = file.find(table);
    return found && found->is_table() && found->find(key);
  };
  return has("model", "file") && file.find("evaluate") && !file.find("train") &&
         !has("federation", "rounds") && !file.find("parallel");
}

JobConfig read_evaluation_job(const Setting& file, const std::optional<std::string>& listen) {
  file.with_keys({"model", "evaluate", "federation", "coordinator"});
  const Setting keys =
      file["evaluate"].with_keys({"dataset", "test_split", "task", "group", "varies_by_site",
                                  "features", "labels", "table", "text", "images", "masks"});
  const Setting source = file["model"].with_keys({"file"})["file"];
  SavedModel model;
  if (const Plan* given = source.object<Plan>()) {
    model = {*given, info_of(*given).value_or(ModelInfo())};
    if (model.info.diverged) source.fail("is from a run that had diverged");
    if (!model.info.personal.empty()) source.fail("lacks the personal weights of its sites");
  } else {
    const std::filesystem::path path = source.path();
    model = in_context(source.label(), [&] { return load_usable_model(path); });
  }
  if (model.plan.outputs().empty()) source.fail("has no output");

  JobConfig job{.is_evaluation = true, .source = file};
  job.federation.rounds = 1;
  const std::optional<Preparation>& preparation = model.info.preparation;
  if (keys.find("dataset")) {
    // The evaluation counts as the job's one round.
    job.source = file.with_overrides({"federation.rounds=1"});
    read_evaluating_sites(*job.source, keys, job);
    if (listen) job.listen = listen;
  } else {
    for (const auto& key :
         {file.find("federation"), file.find("coordinator"), keys.find("test_split")}) {
      if (key) key->fail("needs evaluate.dataset, the name of the sites' rows");
    }
    job.evaluation = read_evaluated_files(keys, preparation);
  }
  if (preparation && (!job.evaluation || job.evaluation->raw)) {
    job.preparation = preparation;
    job.recipe = preparation->recipe();
  }
  read_row_keys(keys, job);
  job.task = read_evaluated_task(keys, job, model.plan.outputs()[0].shape, preparation);
  job.training.model =
      with_scored_output(model.plan, job.task != Task::regression && job.task != Task::survival);
  job.training.allow_missing_gradients = true;
  set_evaluated_loss(job);
  job.federation.evaluation_only = job.task;
  return job;
}

}  // namespace weft::job
