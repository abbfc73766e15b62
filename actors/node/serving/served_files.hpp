#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/train/served_trainer.hpp"

namespace weft::actors {

/// The two files of a served model, as docs/formats.md gives them: its weights, and the state of
/// its optimiser. The state file holds the checksum of its weights, so it is never used with other
/// weights.
class ServedFiles {
 public:
  ServedFiles(const std::filesystem::path& state_dir, const std::string& model);

  /// Lets only this user read the files that exist.
  void make_private() const;

  bool has_weights() const { return exists(weights_); }
  /// The plan with the saved weights. Throws if they are damaged or do not fit it.
  Plan load_weights(const Plan& plan);
  /// After load_weights(): the optimiser state that belongs to those weights, if there is one.
  /// Throws if it is damaged.
  std::optional<detail::ServedTrainer::Progress> load_progress() const;

  /// If this is cut short, what is loaded later is either the old pair of files or the new one.
  void save(const detail::ServedTrainer& model) const;

 private:
  std::filesystem::path weights_;
  std::filesystem::path state_;
  std::filesystem::path next_state_;  ///< The new state, until the weights have been replaced.
  std::string loaded_checksum_;
};

}  // namespace weft::actors
