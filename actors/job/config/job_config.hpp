#pragma once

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
#include "actors/job/config/partition.hpp"
#include "actors/job/config/raw_data.hpp"

namespace weft::job {

struct DataFiles {
  NamedFiles features;
  NamedFiles labels;
  std::optional<RawFile> raw;  ///< In place of both.
};

/// Sites on this machine, which share out the rows of one dataset.
struct Simulation {
  std::int64_t sites = 1;
  Partitioning cut;
  bool in_process = false;
  DataFiles data;
};

/// What a job file says. docs/jobs.md describes the keys.
struct JobConfig {
  std::uint64_t seed = 0;
  TrainingConfig training;
  bool has_built_in_loss = true;
  std::optional<std::int64_t> classes;  ///< How many, if the labels are classes.
  std::optional<std::int64_t> ignored_label;
  FederationOptions federation;  ///< options() has the rest.
  std::int64_t sites = 0;        ///< How many to await before round 1. 0 if the job does not say.
  bool gives_quorum = false;
  std::vector<std::string> addresses;  ///< Of listening sites.
  /// How long to wait for sites, and to try a round again that failed for lack of them.
  std::chrono::milliseconds patience = std::chrono::hours(1);
  ClusterOptions cluster;
  std::optional<std::string> listen;  ///< For sites that dial in.
  std::optional<Simulation> simulation;
  std::optional<DataFiles> evaluation;
  Task task = Task::classes;
  Holdout holdout;
  /// If the data is raw. The model's input then depends on the sites' data, so `training` has only
  /// its dataset's name until with_preparation().
  std::optional<Recipe> recipe;
  std::optional<Preparation> preparation;
  std::optional<KeptPreparation> kept;  ///< If the starting weights were trained on raw data.
  std::optional<Setting> source;

  std::int64_t rounds() const { return federation.rounds; }
  /// Whether the model is still to be built, by with_preparation().
  bool needs_survey() const { return recipe && !preparation; }
  bool has_personal() const {
    return !federation.personal.empty() || federation.personal_batch_norm;
  }
  /// The fewest updates with which a round counts.
  std::int64_t quorum() const;
  /// The fewest sites with which a new run starts: all of `sites`, unless the job gives a quorum.
  std::int64_t start_quorum() const;
  /// With a new strategy, since a strategy keeps the state of one federation.
  FederationOptions options() const;
};

/// Checks every key and, unless the job needs a survey, builds the model. Opens no data file. With
/// an address to `listen` on, here or in the file, real sites take the place of simulated ones.
JobConfig read_job(const std::filesystem::path& file,
                   const std::optional<std::string>& listen = {});
/// What a job that has a recipe would train, if its data gave this input.
TrainingConfig training_for(const JobConfig& job, const Port& input);
/// Builds the model of a job that has a recipe. What the job keeps of an earlier preparation takes
/// the place of that part of this one.
JobConfig with_preparation(const JobConfig& job, const Preparation& preparation);

}  // namespace weft::job

struct weft::Job::State {
  std::filesystem::path file;
  job::JobConfig config;
};
