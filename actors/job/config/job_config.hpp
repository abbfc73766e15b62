#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/federation.hpp>
#include <weft/model_info.hpp>

#include <weft/files.hpp>
#include <weft/job.hpp>
#include <weft/parallel.hpp>
#include "actors/job/config/partition.hpp"
#include "actors/job/config/raw_data.hpp"
#include "actors/job/folder/best_round.hpp"

namespace weft::job {

/// The files of one dataset: arrays of features and labels, or one file of raw data.
struct DataFiles {
  NamedFiles features;
  NamedFiles labels;
  std::optional<RawFile> raw;  ///< If set, `features` and `labels` are empty.
};

/// The keys of a table that name such files.
inline constexpr std::array<std::string_view, 6> data_file_keys{"features", "labels", "table",
                                                                "text",     "images", "masks"};

/// A simulated site that has files of its own.
struct NamedSite {
  std::string name;
  DataFiles data;
  std::optional<DataFiles> test;  ///< The test split that it publishes.
};

/// A job's [simulate] table: sites on this machine, each with its own files or with one shard of a
/// dataset.
struct Simulation {
  std::int64_t sites = 1;
  Partitioning partitioning;
  bool in_process = false;
  DataFiles data;
  /// In the order of their names. If there are any, `partitioning` and `data` do not apply.
  std::vector<NamedSite> named;
};

/// Which of a job's runs a JobConfig describes.
struct JobPart {
  std::int64_t fold = 0;   ///< The fold that is held out, from 1. 0 without cross-validation.
  std::string site;        ///< For a site's baseline: the only site that takes part.
  bool is_pooled = false;  ///< For the baseline that trains on all the simulated sites' rows.

  bool is_baseline() const { return is_pooled || !site.empty(); }
};

/// A job's [parallel] table: one dataset, and each step spread over nodes.
struct ParallelJob {
  ParallelOptions options;
  std::chrono::milliseconds checkpoint_interval = std::chrono::minutes(5);
  DataFiles data;
};

/// What a job file says. docs/jobs.md describes the keys.
struct JobConfig {
  std::uint64_t seed = 0;
  TrainingConfig training;
  bool has_built_in_loss = true;
  std::optional<std::int64_t> classes;  ///< The number of classes, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
  FederationOptions federation;  ///< Incomplete: options() fills in the remaining fields.
  /// The number of sites to wait for before round 1. 0 if the job does not say.
  std::int64_t sites = 0;
  /// Whether the file sets federation.quorum.
  bool gives_quorum = false;
  std::vector<std::string> addresses;  ///< Of the sites that the coordinator connects to.
  /// How long to wait for sites, and to keep retrying a round that failed for lack of sites.
  std::chrono::milliseconds patience = std::chrono::hours(1);
  ClusterOptions cluster;
  std::optional<std::string> listen;  ///< The address at which sites connect to the coordinator.
  std::optional<Simulation> simulation;
  /// If set, `federation` has only its rounds, and `addresses` and `patience` are for the nodes.
  /// The model's weights may be mapped or deferred, so this process does not run it.
  std::optional<ParallelJob> parallel;
  std::optional<DataFiles> evaluation;
  Task task = Task::classes;
  Holdout holdout;  ///< With cross-validation, that of `part.fold`, or of the first fold.
  BestRoundRule best_round;
  bool has_baselines = false;
  JobPart part;
  /// Set if the data is raw. The model's input then depends on the sites' data, so `training` has
  /// only its dataset's name until with_preparation().
  std::optional<Recipe> recipe;
  std::optional<Preparation> preparation;
  /// Set if the starting weights were trained on raw data: the parts of their preparation to keep.
  std::optional<KeptPreparation> kept;
  /// The loss's "balanced" weights, once the training rows have been counted.
  std::vector<double> balanced_weights;
  /// Whether the job has no [train], and only evaluates the model of its [model] file.
  bool is_evaluation = false;
  /// The job file's top-level table.
  std::optional<Setting> source;

  std::int64_t rounds() const { return federation.rounds; }
  /// Whether the model is still to be built, by with_preparation().
  bool needs_survey() const { return recipe && !preparation; }
  bool has_personal() const {
    return !federation.personal.empty() || federation.personal_batch_norm;
  }
  /// The fewest updates that a round needs to succeed.
  std::int64_t quorum() const;
  /// The fewest sites with which a new run starts: all of `sites`, unless the job gives a quorum.
  std::int64_t start_quorum() const;
  /// The complete federation options. Each call creates a new strategy, since a strategy holds the
  /// state of one federation.
  FederationOptions options() const;
};

/// Checks every key and, unless the job needs a survey, builds the model. Opens no data file. With
/// an address to `listen` on, here or in the file, real sites take the place of simulated ones.
JobConfig read_job(const Setting& file, const std::optional<std::string>& listen = {});
/// The same with the overrides of its address and its TLS. The file must have the others already.
JobConfig read_overridden_job(const Setting& file, const JobOverrides& overrides);
/// Reads the `data_file_keys` of a table.
DataFiles read_data_files(const Setting& table, const JobConfig& job);
/// The training configuration that a job on raw data would have if its prepared rows matched
/// `input`.
TrainingConfig training_for(const JobConfig& job, const Port& input);
/// Builds the model of a job on raw data. The parts of an earlier preparation that the job keeps
/// (`kept`) replace the same parts of `preparation`.
JobConfig with_preparation(const JobConfig& job, const Preparation& preparation);

struct Sweep;

}  // namespace weft::job

struct weft::Job::State {
  job::JobConfig config;                    ///< For a sweep, that of its first run.
  std::shared_ptr<const job::Sweep> sweep;  ///< Null unless the job has a [sweep] table.
};
