#pragma once

// A job's [sweep] table. docs/experiments.md describes its keys.

#include <cstdint>
#include <string>
#include <vector>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// The most runs of a sweep: its combinations times its seeds.
inline constexpr std::size_t max_sweep_runs = 1'000;

/// One variant with one value for each key of the grid.
struct Combination {
  std::string name;                 ///< For people, such as "fedadam, train.batch = 4".
  std::string variant;              ///< Empty if the sweep has no variants.
  std::vector<std::string> values;  ///< For each of Sweep::keys: its text, or else its TOML.
  /// A folder's name, which stays the same when the sweep gains other values or variants.
  std::string folder;
  std::vector<Setting::Change> changes;
};

struct Sweep {
  Setting file;  ///< The whole job.
  JobOverrides overrides;
  std::vector<std::string> keys;  ///< Of the grid, in the order of the file.
  std::vector<Combination> combinations;
  std::vector<std::int64_t> seeds;

  /// The job of one run, which has no [sweep]. An error names the combination.
  JobConfig job(const Combination& combination, std::int64_t seed) const;
};

/// Reads the [sweep] table of a job, but none of its combinations' jobs.
Sweep read_sweep(const Setting& file, const JobOverrides& overrides);

}  // namespace weft::job
