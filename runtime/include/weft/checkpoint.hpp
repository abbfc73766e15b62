#pragma once

// A plain value, which threads may share if none changes it. Only save() and load() wait, for the
// disk.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <weft/tensor.hpp>

namespace weft {

/// All that a Federation needs to go on after a round, as if it had never stopped.
struct Checkpoint {
  std::string job;         ///< A random id, under which the sites keep their own state.
  std::int64_t round = 0;  ///< The last that is done.
  /// What must not change on resuming, such as the model's fingerprint and the strategy's name.
  std::map<std::string, std::string> settings;
  Weights model;  ///< Without the frozen weights.
  Weights state;  ///< The strategy's.
  /// Each site, and the round in which it started on the last of its updates that counted, or 0.
  std::map<std::string, std::int64_t> sites;
  std::map<std::string, std::string> notes;  ///< The caller's own.
  double epsilon = 0;                        ///< As in RoundResult, under differential privacy.

  /// Replaces the file in one step, and waits until that is on the disk. If it throws, as on a full
  /// disk, the old file is whole.
  void save(const std::filesystem::path& file) const;
  /// Checks the whole file. Throws if it is damaged, or needs a newer Weft.
  static Checkpoint load(const std::filesystem::path& file);
};

}  // namespace weft
