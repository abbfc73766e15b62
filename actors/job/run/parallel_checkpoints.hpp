#pragma once

#include <filesystem>
#include <optional>
#include <weft/checkpoint.hpp>
#include <weft/parallel.hpp>

#include "actors/job/config/job_config.hpp"
#include "actors/job/run/parallel_rows.hpp"

namespace weft::job {

/// The checkpoints of a parallel run. Each is a folder in the run's parts/, which a small
/// Checkpoint names: the run's `checkpoint` for a finished round, and parts/latest for the round
/// after it.
class ParallelCheckpoints {
 public:
  /// `job` has its model. Throws if `resume` is damaged or of another job, and warns if it is of
  /// other rows.
  ParallelCheckpoints(const JobConfig& job, const ParallelRows& rows,
                      const std::optional<Checkpoint>& resume, const RunControl& control);

  /// The folder for ParallelOptions::resume.
  std::optional<std::filesystem::path> resumed_parts() const;
  /// Saves the trainer as parts/latest, when `rounds` rounds are finished.
  void save_latest(ParallelTrainer& trainer, std::int64_t rounds);
  /// The same checkpoint, for the round that it has finished.
  Checkpoint of_round(std::int64_t round) const;
  /// Removes the folders that no checkpoint names.
  void remove_unused() const;

 private:
  std::filesystem::path folder_;
  Checkpoint latest_;
};

}  // namespace weft::job
