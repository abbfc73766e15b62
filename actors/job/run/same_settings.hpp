#pragma once

// Runs that are compared with each other must have had the same settings and data throughout. So a
// job with baselines, folds or a sweep may change less on a resume than a single run may.

#include <filesystem>
#include <optional>

#include "actors/job/config/job_config.hpp"
#include "actors/job/folder/run_inputs.hpp"

namespace weft::job {

/// Ends the names of the test files in RunInputs::files.
inline constexpr std::string_view test_file_suffix = " (test rows)";

/// A digest of each data file that the job's coordinator reads. Reads all of them.
Digests file_digests(const JobConfig& job);

/// The inputs of a run that is about to train in `folder`, with any change since `then`, which
/// is empty for a new run.
RunInputs inputs_of(const JobConfig& job, const RunInputs& then,
                    const std::filesystem::path& folder);

/// Throws, naming a key or a file, if `folder` has a run with other settings or data, with more
/// rounds, or with a change in the midst of it. `files` is the job's file_digests().
void check_same_settings(const JobConfig& job, const Digests& files,
                         const std::filesystem::path& folder);

}  // namespace weft::job
