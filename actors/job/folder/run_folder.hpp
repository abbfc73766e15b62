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
enum class OldRun : std::uint8_t { refuse, replace, resume };

/// The folder that one `weft train` writes to, and holds against every other.
///
/// A round's files are replaced together or not at all, and so is an older run. Each is first
/// written as NAME.next, the checkpoint last. Once that one is there, all are renamed: by this
/// process or, if it is killed, by the next that opens the folder.
class RunFolder {
 public:
  /// Throws if another run is using the folder or has left files that `old` does not allow.
  RunFolder(std::filesystem::path folder, OldRun old);

  /// Hands over the checkpoint to go on from, if the run is resumed and has one.
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, {}); }
  SiteStates& site_states() { return site_states_.value(); }

  /// `model` has its ModelInfo. The checkpoint before this one stays, as a spare. If a file cannot
  /// be written, the folder stays as it was.
  void save(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
            Checkpoint checkpoint);

  /// The round after the last that was saved gave no finite update. If the training loss was rising
  /// by then, marks the saved model as diverged.
  void note_overflow();

  /// The one with the least loss on the held-out rows, or else on the test rows. 0 if there is
  /// none.
  std::int64_t best_round() const { return best_round_; }
  /// Of the last round that was saved here.
  bool has_diverged() const { return has_diverged_; }

 private:
  std::filesystem::path staged(const char* name) const;
  void stage(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
             Checkpoint checkpoint);
  void stage_model(const Plan& model, const char* weights, const char* plan) const;
  void commit() const;
  /// Removes what a save that failed or was killed had written.
  void discard_staged() const;

  void read_checkpoint();
  /// Takes the round as the best if it is, and returns whether it was.
  bool update_best(std::int64_t round, const Evaluations& evaluations);

  std::filesystem::path folder_;
  FolderLock lock_;
  std::optional<SiteStates> site_states_;
  std::optional<Checkpoint> checkpoint_;
  std::int64_t saved_round_ = 0;  ///< The last that this process has saved.
  bool has_diverged_ = false;
  std::size_t metrics_bytes_ = 0;  ///< Of the lines of the rounds that have a checkpoint.
  std::int64_t best_round_ = 0;
  std::map<std::string, double> best_losses_;  ///< By site. The test rows have an empty name.
};

}  // namespace weft::job
