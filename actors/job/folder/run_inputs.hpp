#pragma once

// What a run was trained and scored with, as the notes of its checkpoint record it. Runs can be
// compared with each other only if that was the same.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <weft/checkpoint.hpp>

#include "actors/job/folder/evaluation_file.hpp"

namespace weft::job {

using Digests = std::map<std::string, std::string>;

struct RunInputs {
  static RunInputs of(const Checkpoint& checkpoint);
  /// Stores all but `round` and `sites`, which a checkpoint has anyway.
  void store(Checkpoint& checkpoint) const;

  std::int64_t round = 0;
  Digests settings;  ///< By key.
  /// The data files that the coordinator reads, by names such as "a.csv (site north)".
  Digests files;
  std::string paths;  ///< A digest of where those files were.
  Digests sites;      ///< The rows of each real site.
  /// A digest of the settings that `sites` depends on, such as the holdout. Empty in a simulation.
  std::string split;
  /// The first setting or file that changed on a resume, and when. Empty if none has.
  std::string change;
  std::set<std::string> changed_sites;  ///< Those whose rows have changed during the run.
};

/// The first name that only one of the two has, or that has two digests.
std::optional<std::string> first_difference(const Digests& one, const Digests& other);

/// The checkpoint from which the run in `folder` would resume, with its tensors left in the file.
/// None if there is none, or if it cannot be read.
std::optional<Checkpoint> peek_checkpoint(const std::filesystem::path& folder);
/// The inputs that it records. Empty without a checkpoint.
RunInputs read_inputs(const std::filesystem::path& folder);

/// Why the baseline in the folder `baseline` cannot be compared with the run, if it cannot.
std::optional<std::string> baseline_mismatch(const RunInputs& run,
                                             const std::filesystem::path& baseline);
/// The evaluation of that baseline, unless it has such a mismatch.
std::optional<EvaluationRecord> read_baseline(const RunInputs& run,
                                              const std::filesystem::path& baseline);

}  // namespace weft::job
