#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/federation.hpp>

#include "apps/cli/descriptor.hpp"
#include "apps/cli/evaluations.hpp"

namespace weft::cli {

/// What to do about a run that is in the folder already.
enum class OldRun : std::uint8_t { refuse, replace, resume };

/// The folder that one `weft train` writes to, and holds against every other.
///
/// Nothing in it changes until a round is saved. So a run that fails earlier leaves an older run's
/// files whole, and takes away the folders that it made.
class RunFolder {
 public:
  /// Throws if another run is using the folder or has left files that `old` does not allow.
  RunFolder(std::filesystem::path folder, OldRun old);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Hands over the checkpoint to go on from, if the run is resumed and has one.
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, {}); }
  /// Where simulated sites keep their own state.
  std::filesystem::path sites_folder() const { return folder_ / "sites"; }

  /// Replaces the model's files, adds the round's line to the metrics, and last writes the
  /// checkpoint. The one before it stays, as a spare.
  void save(const Plan& model, const std::optional<Preparation>& preparation,
            const RoundResult& round, const Evaluations& evaluations, Checkpoint checkpoint);

  /// The one with the least loss on the held-out rows, or else on the test rows. 0 if there is
  /// none.
  std::int64_t best_round() const { return best_round_; }

 private:
  void create();
  void lock();
  void read_checkpoint();
  /// Before the first round is saved: nothing of an older run, or of a round after the checkpoint,
  /// may pass for this one's.
  void begin(const std::optional<Preparation>& preparation, std::int64_t round);
  /// Takes the round as the best if it is, and returns whether it was.
  bool compete(std::int64_t round, const Evaluations& evaluations);
  void write_checkpoint(Checkpoint checkpoint) const;

  std::filesystem::path folder_;
  std::vector<std::filesystem::path> created_;  ///< The innermost first.
  Descriptor lock_;
  std::optional<Descriptor> metrics_;
  std::optional<Checkpoint> checkpoint_;
  std::int64_t best_round_ = 0;
  std::map<std::string, double> best_losses_;  ///< By site. The test rows have an empty name.
};

/// Whether the name ends in .onnx, in any letter case.
bool is_onnx(const std::filesystem::path& path);

/// Loads a plan from its file, from a run's folder, or from an ONNX file.
Plan load_model(const std::filesystem::path& path);
/// Loads the preparation in that folder, or beside that file, if there is one.
std::optional<Preparation> load_preparation(const std::filesystem::path& path);

}  // namespace weft::cli
