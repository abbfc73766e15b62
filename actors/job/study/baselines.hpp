#pragma once

// A run with its baselines: each site trained alone and, in a simulation, all rows pooled.

#include <string>

#include "actors/job/study/part.hpp"

namespace weft::job {

inline constexpr const char* pooled_folder = "baselines/pooled";
inline std::string baseline_folder(const std::string& site) {
  return "baselines/sites/" + site;
}

/// Trains one run, and then its baselines if the job has them. A baseline that fails is listed in
/// the result's `failures`.
RunResult run_with_baselines(const JobConfig& job, const Part& part);

/// Writes a folder's report.html from all that is in it. If it cannot, it warns.
void write_whole_report(const Part& part);

/// Adds a table of each site's main metrics with their intervals, beside those of the baselines, if
/// the part is the job's own folder and has an evaluation.json. Then adds `notes` and its own.
void add_sites_table(const JobConfig& job, const Part& part, RunResult& result,
                     std::vector<std::string> notes = {});
/// Adds a table of one column, with each of the sentences once, if there are any.
void add_notes_table(const std::vector<std::string>& notes, RunResult& result);

}  // namespace weft::job
