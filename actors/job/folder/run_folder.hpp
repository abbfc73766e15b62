#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <utility>
#include <weft/federation.hpp>

#include <weft/job.hpp>
#include "actors/job/folder/folder_lock.hpp"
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

/// The output folder of one run, which is locked against every other run.
///
/// A round's files are replaced together or not at all, and so is an older run. Each file is first
/// staged as NAME.next, the checkpoint last. Once the staged checkpoint exists, all are renamed: by
/// this process or, if it is killed, by the next one that opens the folder.
class RunFolder {
 public:
  /// Throws if another run is using the folder or has left files that `old` does not allow.
  RunFolder(std::filesystem::path folder, OldRun old);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Moves out the checkpoint to resume from. None unless the run is resumed and has a checkpoint.
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, {}); }
  SiteStates& site_states() { return site_states_.value(); }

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

  /// The round with the least loss on the held-out rows, or else on the test rows. 0 if there is
  /// none.
  std::int64_t best_round() const { return best_round_; }
  /// Whether the last round that this object saved had diverged.
  bool has_diverged() const { return has_diverged_; }

 private:
  std::filesystem::path staged(const char* name) const;
  void stage(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
             Checkpoint checkpoint);
  void stage_model(const Plan& model, const char* weights, const char* plan) const;
  void save_plan(const Plan& model, const std::filesystem::path& file) const;
  void commit() const;
  /// Removes what a save that failed or was killed had written.
  void discard_staged() const;

  void read_checkpoint();
  void read_unfinished_checkpoint();
  /// Records the round as the best if it beats the best so far, and returns whether it did.
  bool update_best(std::int64_t round, const Evaluations& evaluations);

  std::filesystem::path folder_;
  OldRun old_;
  FolderLock lock_;
  std::optional<SiteStates> site_states_;
  std::optional<Checkpoint> checkpoint_;
  std::int64_t saved_round_ = 0;  ///< The last round that this process has saved.
  bool has_diverged_ = false;
  bool is_resumed_ = false;
  bool frozen_apart_ = false;
  bool writes_adapter_ = false;
  /// The length of metrics.jsonl up to the last round that has a checkpoint.
  std::size_t metrics_bytes_ = 0;
  std::int64_t best_round_ = 0;
  std::map<std::string, double> best_losses_;  ///< By site. The test rows have an empty name.
};

}  // namespace weft::job
