#include "actors/job/config/job_config.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/confinement.hpp"
#include "actors/job/config/evaluation_job.hpp"
#include "actors/job/config/experiment.hpp"
#include "actors/job/config/federation.hpp"
#include "actors/job/config/job_loss.hpp"
#include "actors/job/config/loss.hpp"
#include "actors/job/config/model.hpp"
#include "actors/job/config/optimizer.hpp"
#include "actors/job/config/parallel.hpp"
#include "actors/job/config/settings.hpp"
#include "actors/job/config/simulation.hpp"
#include "actors/job/config/site_file.hpp"
#include "actors/job/config/sweep.hpp"
#include "actors/job/config/text_model.hpp"
#include "kernels/precision.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::job {
namespace {

Schedule read_schedule(const Setting& train) {
  Schedule schedule;
  if (const auto size = train.find("batch")) schedule.batch = size->integer(1, max_count);
  if (const auto epochs = train.find("epochs")) schedule.epochs = epochs->integer(1, max_count);
  if (const auto steps = train.find("steps")) {
    if (train.find("epochs")) steps->fail("cannot go with train.epochs; keep one of them");
    schedule.steps = steps->integer(1, max_count);
  }
  if (const auto shuffle = train.find("shuffle")) schedule.shuffle = shuffle->boolean();
  return schedule;
}

void read_train(const Setting& table, JobConfig& job) {
  const Setting keys = table.with_keys(with_loss_options(
      {"dataset", "loss", "optimizer", "batch", "epochs", "steps", "shuffle",
       "allow_missing_gradients", "clip_norm", "clip_value", "lr_schedule", "precision"}));
  set_loss(keys, job);
  job.training.schedule = read_schedule(keys);
  if (const auto precision = keys.find("precision")) {
    const auto& names = kernels::precision_names;
    job.training.precision =
        static_cast<Precision>(precision->choice({names.begin(), names.end()}));
  }
  if (const auto allow = keys.find("allow_missing_gradients")) {
    job.training.allow_missing_gradients = allow->boolean();
  }
}

void read_evaluate(const Setting& table, JobConfig& job) {
  const Setting keys = table.with_keys({"features", "labels", "table", "text", "images", "masks",
                                        "holdout", "group", "test_split", "folds", "seed",
                                        "baselines", "best_metric", "early_stopping"});
  if (const auto holdout = keys.find("holdout")) {
    job.holdout = {holdout->positive_number(), job.seed};
    if (job.holdout.fraction >= 1) holdout->fail("must be below 1: it is a share of the rows");
  }
  if (const auto split = keys.find("test_split"); split && split->boolean()) {
    if (job.holdout.holds_rows()) split->fail("cannot go with evaluate.holdout; keep one of them");
    if (job.parallel) split->fail("cannot go with [parallel], which has no sites");
    job.holdout.rows = HeldRows::test_split;
  }
  read_folds(keys, job);
  if (const auto group = keys.find("group")) {
    if (job.holdout.fraction == 0 || !job.recipe || job.recipe->kind == DataKind::text) {
      group->fail("needs evaluate.holdout, and data that is a table or a list of images");
    }
    job.holdout.group = read_column(*group);
  }
  const bool has_files =
      std::ranges::any_of(data_file_keys, [&](auto key) { return keys.find(key).has_value(); });
  if (!has_files && job.holdout.holds_rows()) return;
  for (const char* key : {"baselines", "best_metric", "early_stopping"}) {
    if (has_files || !keys.find(key)) continue;
    keys[key].fail("needs rows to evaluate on: holdout, folds, test_split or test files");
  }
  job.evaluation = read_data_files(keys, job);
}

/// Excludes from the features the column by which a simulation partitions its rows. Real sites have
/// no such column, so the model must not learn from it.
void ignore_partition_column(const Partitioning& partitioning, Recipe& recipe) {
  const auto is_it = [&](const std::string& name) {
    return lower_case(name) == lower_case(partitioning.column);
  };
  if (recipe.kind != DataKind::table || partitioning.column.empty() || !recipe.features.empty())
    return;
  if (std::ranges::none_of(recipe.label_columns(), is_it) &&
      std::ranges::none_of(recipe.ignore, is_it)) {
    recipe.ignore.push_back(partitioning.column);
  }
}

/// Reads [data], and the task that it and the loss make.
void read_data(const Setting& top, JobConfig& job) {
  job.recipe = read_recipe_for_loss(top);
  job.task = job.recipe->task;
}

JobConfig build_job(const Setting& top, const std::optional<std::string>& listen,
                    const std::optional<Preparation>& preparation, std::optional<Port> input = {}) {
  if (preparation) input = preparation->input();
  JobConfig job{.preparation = preparation, .source = top};
  if (const auto seed = top.find("seed")) job.seed = static_cast<std::uint64_t>(seed->integer(0));
  const auto data = top.find("data");
  if (data) read_data(top, job);
  const bool has_tokens = data && job.recipe->text.tokenizer;
  if (has_tokens && !input) input = data::input_of(*job.recipe);
  if (top.find("parallel")) job.parallel = read_parallel(top, job);
  if (!data || input) {
    // A model of text is tried here before it trains, so it needs its weights.
    const ModelUse on_nodes = has_tokens ? ModelUse::mapped : ModelUse::deferred;
    job.training.model =
        read_model(top["model"], job.seed, {"keep_preparation", "store_frozen_once"}, input,
                   job.parallel ? on_nodes : ModelUse::in_memory);
  }
  if (!data) job.task = read_task(top["train"]);
  if (has_tokens) {
    fit_text_to_model(*data, job.training.model, top.find("privacy").has_value(), job.recipe->text);
    // Predicting tokens needs no statistics, and so no survey.
    if (!preparation && job.recipe->predicts_next_token()) {
      job.preparation = data::make_preparation({*job.recipe});
    }
  }
  if (!data || input) read_train(top["train"], job);
  if (!job.parallel) job.training.dataset = top["train"]["dataset"].text();
  // Real sites replace simulated ones, and federation.sites then says which.
  const bool names_real_sites = listen && !job.parallel && top["federation"].find("sites");
  if (const auto simulate = top.find("simulate"); simulate && !names_real_sites) {
    job.simulation = read_simulate(*simulate, job);
  }
  if (job.parallel) {
    job.parallel->data = read_data_files(top["parallel"], job);
  } else {
    read_federation(top["federation"], job);
  }
  if (!data || input) read_optimization(top["train"], job.rounds(), job.training);
  if (const auto coordinator = top.find("coordinator")) read_coordinator(*coordinator, job);
  if (listen) job.listen = listen;
  if (job.listen) job.simulation.reset();
  if (job.simulation && job.recipe)
    ignore_partition_column(job.simulation->partitioning, *job.recipe);
  if (const auto evaluate = top.find("evaluate")) read_evaluate(*evaluate, job);
  if (const auto privacy = top.find("privacy")) read_privacy(*privacy, job);
  check_loss_settings(job);
  // A differentially private job on raw data still needs the files, to fit its preparation.
  if (job.evaluation && job.has_personal() && !(job.recipe && job.federation.privacy)) {
    top["evaluate"].fail(
        "cannot test on files, since personal weights stay at the sites; use holdout alone");
  }
  if (job.simulation) check_test_splits(top["simulate"], job);
  if (const auto evaluate = top.find("evaluate")) read_experiment(*evaluate, job);
  return job;
}

std::shared_ptr<const Job::State> read_state(Setting file, const JobOverrides& overrides) {
  file.confine(overrides.confinement);
  file = file.with_overrides(overrides.set, overrides.unset);
  if (overrides.model) {
    file.put({"model", "file"}, *overrides.model, {"input", "normalize", "layers"});
  }
  if (overrides.loss) file.put({"train", "loss", "file"}, *overrides.loss);
  if (!file.find("sweep")) {
    return std::make_shared<const Job::State>(Job::State{read_overridden_job(file, overrides)});
  }
  const auto sweep = std::make_shared<const Sweep>(read_sweep(file, overrides));
  Job::State state{sweep->job(sweep->combinations[0], sweep->seeds[0]), sweep};
  for (const Combination& other : std::span(sweep->combinations).subspan(1)) {
    sweep->job(other, sweep->seeds[0]);
  }
  return std::make_shared<const Job::State>(std::move(state));
}

}  // namespace

DataFiles read_data_files(const Setting& table, const JobConfig& job) {
  const std::optional<RawFile> raw = read_raw_file(table);
  if (raw && !job.recipe)
    table.fail("names a table, a text or images, so the job needs a [data] table");
  if (job.recipe && (!raw || raw->kind != job.recipe->kind)) {
    table.fail(fmt::format("needs the key {}, which is the kind of the job's [data]",
                           key_of(job.recipe->kind)));
  }
  if (raw && job.recipe->task == Task::segmentation && raw->format.masks.empty() &&
      raw->format.mask_column.empty()) {
    table.fail("needs masks, the folder of the images' masks");
  }
  if (raw) return {.raw = raw};
  // A custom loss may take no labels.
  const bool has_labels = job.has_built_in_loss || table.find("labels");
  return {read_array_files(table, "features"),
          has_labels ? read_array_files(table, "labels") : NamedFiles()};
}

std::int64_t JobConfig::quorum() const {
  const auto& secure = federation.secure_aggregation;
  return std::max({federation.quorum, secure ? secure->threshold : 1,
                   federation.strategy ? federation.strategy->needs().least_sites : 1});
}

std::int64_t JobConfig::start_quorum() const {
  return gives_quorum ? quorum() : std::max(quorum(), sites);
}

FederationOptions JobConfig::options() const {
  FederationOptions options = federation;
  if (const auto strategy = source.value()["federation"].find("strategy");
      strategy && !part.is_baseline()) {
    options.strategy = read_strategy(*strategy);
  }
  options.seed = seed;
  options.preparation = preparation;
  options.holdout = holdout;
  options.open = listen.has_value();
  options.patience = patience;
  options.start_quorum = start_quorum();
  return options;
}

JobConfig read_job(const Setting& file, const std::optional<std::string>& listen) {
  if (is_evaluation_job(file)) return read_evaluation_job(file, listen);
  const Setting top = file.with_keys({"seed", "data", "model", "train", "federation", "coordinator",
                                      "simulate", "evaluate", "privacy", "parallel", "sweep"});
  JobConfig job = build_job(top, listen, {});
  if (!job.recipe) return job;
  job.kept = read_kept_preparation(top["model"], read_recipe(top["data"], job.task));
  // Balanced weights need a survey of the new rows.
  if (!job.kept || !job.kept->features || !job.kept->label || job.recipe->counts_classes)
    return job;
  return with_preparation(
      job, in_context(top["data"].label(), [&] { return job.kept->with_recipe(*job.recipe); }));
}

JobConfig read_overridden_job(const Setting& file, const JobOverrides& overrides) {
  JobConfig config = read_job(file, overrides.listen);
  config.cluster.tls = override_tls(config.cluster.tls, overrides.tls);
  if (overrides.insecure) config.cluster.insecure = true;
  return config;
}

TrainingConfig training_for(const JobConfig& job, const Port& input) {
  // If the features keep an earlier preparation, that decides the input, whatever the data holds.
  const bool is_fixed = job.kept && job.kept->features;
  return build_job(job.source.value(), job.listen, {},
                   is_fixed ? job.kept->preparation.input() : input)
      .training;
}

JobConfig with_preparation(const JobConfig& job, const Preparation& preparation) {
  JobConfig built = build_job(job.source.value(), job.listen,
                              job.kept ? job.kept->merged_into(preparation) : preparation);
  built.kept = job.kept;
  built.cluster = job.cluster;  // JobOverrides may have changed it.
  return as_part(std::move(built), job.part);
}

}  // namespace weft::job

namespace weft {

Job Job::load(const std::filesystem::path& file, const JobOverrides& overrides) {
  return Job(job::read_state(job::Setting::load(file), overrides));
}

Job Job::parse(std::string_view text, const JobOverrides& overrides) {
  const auto& confinement = overrides.confinement;
  return Job(job::read_state(confinement ? job::Setting::parse_file(text, confinement->file_name)
                                         : job::Setting::parse(text, "the job"),
                             overrides));
}

bool Job::is_parallel() const {
  return state_->config.parallel.has_value();
}

std::int64_t Job::rounds() const {
  return state_->config.rounds();
}

}  // namespace weft
