#pragma once

// Runs that are compared with each other must have had the same settings throughout. So a job with
// baselines, folds or a sweep may change less on a resume than a single run may.

#include <filesystem>
#include <optional>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Stores a digest of each setting that decides what a run learns, or on which rows it is scored.
void note_settings(const JobConfig& job, Checkpoint& checkpoint);

/// The checkpoint from which the run in `folder` would resume, with its tensors left in the file.
/// None if there is none, or if it cannot be read.
std::optional<Checkpoint> peek_checkpoint(const std::filesystem::path& folder);

/// Throws, naming a key, if `folder` has a run with other such settings, or with more rounds.
void check_same_settings(const JobConfig& job, const std::filesystem::path& folder);

}  // namespace weft::job
