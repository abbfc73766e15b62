#pragma once

// A Checkpoint is a plain value, which threads may share if none changes it. Only save() and load()
// wait, for the disk.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <weft/preparation.hpp>
#include <weft/tensor.hpp>

namespace weft {

/// Everything that a Federation needs to resume after a round, as if it had never stopped.
struct Checkpoint {
  std::string job;         ///< A random id, under which the sites keep their own state.
  std::int64_t round = 0;  ///< The last completed round.
  /// What must not change on resuming, such as the model's fingerprint and the strategy's name.
  std::map<std::string, std::string> settings;
  Weights model;  ///< Without the frozen weights.
  Weights state;  ///< Strategy::state.
  /// By site, the round in which the site started on its last accepted update, or 0.
  std::map<std::string, std::int64_t> sites;
  std::map<std::string, std::string> notes;  ///< Free-form, for the caller's use.
  double epsilon = 0;                        ///< As in RoundResult, under differential privacy.
  /// The preparation that the weights were trained with. A checkpoint of Weft 0.1 lacks it.
  std::optional<Preparation> preparation;
  /// By site, a digest of the rows that it last used, if it has sent one.
  std::map<std::string, std::string> data_digests;
  bool holdout_by_position = false;  ///< As Holdout::by_position: the run began in Weft 0.1.

  /// Whether Weft 0.1 wrote it. Such a checkpoint does not record its preparation, its holdout or
  /// its frozen weights, so a Federation cannot check them.
  bool is_from_0_1() const { return settings.contains("model") && !settings.contains("holdout"); }

  /// Replaces the file atomically, and waits until it is on the disk. If this throws, as on a full
  /// disk, the old file is intact.
  void save(const std::filesystem::path& file) const;
  /// Checks the whole file. Throws if it is damaged, or needs a newer Weft.
  static Checkpoint load(const std::filesystem::path& file);
  /// The same, but the tensors stay in the file, as in Plan::map.
  static Checkpoint map(const std::filesystem::path& file);
};

}  // namespace weft
