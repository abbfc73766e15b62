#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <utility>
#include <weft/federation.hpp>

#include <weft/job.hpp>
#include "actors/job/folder/best_round.hpp"
#include "actors/job/folder/folder_lock.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/folder/run_inputs.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "actors/job/folder/site_states.hpp"

namespace weft::job {

/// What to do about a run that is in the folder already.
enum class OldRun : std::uint8_t {
  refuse,
  replace,
  resume,
  resume_within_round,  ///< Also from a parallel run's checkpoint of an unfinished round.
};

/// The name of any file of a run that is in the folder, or null if there is none.
const char* file_of_run(const std::filesystem::path& folder);
/// Throws the error for a folder that has `file` already, with what to do about it.
[[noreturn]] void refuse_old_run(const std::filesystem::path& folder, const char* file);
/// Removes all that a run has written in a folder, except its parts. The caller must have its lock.
void remove_run_files(const std::filesystem::path& folder);

/// Is given each round that is about to be saved, and the best round before it or 0. If the
/// evaluated rows have changed, it returns the best model's evaluations on the new rows. Those are
/// empty if it cannot get them.
using Rescorer = std::function<std::optional<Evaluations>(const RoundResult&, const Evaluations&,
                                                          std::int64_t best_round)>;

/// The output folder of one run, which is locked against every other run.
///
/// A round's files are replaced together or not at all, and so is an older run. Each file is first
/// staged as NAME.next, the checkpoint last. Once the staged checkpoint exists, all are renamed: by
/// this process or, if it is killed, by the next one that opens the folder.
class RunFolder {
 public:
  /// Throws if another run is using the folder or has left files that `old` does not allow.
  /// `before_first_save` is called once this object has a round to save.
  RunFolder(std::filesystem::path folder, OldRun old, BestRoundRule rule = {},
            std::function<void()> before_first_save = {});
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Moves out the checkpoint to resume from. None unless the run is resumed and has a checkpoint.
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, {}); }
  SiteStates& site_states() { return site_states_.value(); }
  /// The run's baselines. Those of an older run are removed when the first round is saved.
  PartList& parts() { return parts_; }

  /// Whether the run goes on from a checkpoint.
  bool is_resumed() const { return is_resumed_; }
  /// What each checkpoint is to record.
  void set_inputs(RunInputs inputs) { inputs_ = std::move(inputs); }
  /// Only save() calls it.
  void set_rescorer(Rescorer rescorer) { rescorer_ = std::move(rescorer); }

  /// Call this before the first round, with the federation's model. If that has LoRA adapters, or
  /// with `frozen_apart`, its frozen weights are written now, and no round writes them again. A
  /// resumed run that has whole files keeps them. Returns why there will be no adapter/ although
  /// the model has adapters, or an empty string.
  std::string prepare_for(const Plan& model, bool frozen_apart);
  /// Saves a round's model, metrics and checkpoint. `model` must carry its ModelInfo. The previous
  /// checkpoint is kept as checkpoint.previous. If a file cannot be written, the folder stays as it
  /// was.
  void save(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
            Checkpoint checkpoint);

  /// Call this when the round after the last saved one gave no finite update. If the training loss
  /// was rising by then, marks the saved model as diverged.
  void note_overflow();

  const BestRound& best() const { return best_; }
  /// Whether the last round that this object saved had diverged.
  bool has_diverged() const { return has_diverged_; }

 private:
  std::filesystem::path staged(const char* name) const;
  void stage(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
             Checkpoint checkpoint);
  void stage_model(const Plan& model, const char* weights, const char* plan) const;
  void save_plan(const Plan& model, const std::filesystem::path& file) const;
  void commit() const;

  void read_checkpoint();
  void read_unfinished_checkpoint();

  std::filesystem::path folder_;
  OldRun old_;
  FolderLock lock_;
  PartList parts_;
  std::function<void()> before_first_save_;
  std::optional<SiteStates> site_states_;
  std::optional<Checkpoint> checkpoint_;
  std::int64_t saved_round_ = 0;  ///< The last round that this process has saved.
  bool has_diverged_ = false;
  bool is_resumed_ = false;
  bool frozen_apart_ = false;
  bool writes_adapter_ = false;
  /// The length of metrics.jsonl up to the last round that has a checkpoint.
  std::size_t metrics_bytes_ = 0;
  BestRound best_;
  RunInputs inputs_;
  Rescorer rescorer_;
};

}  // namespace weft::job
