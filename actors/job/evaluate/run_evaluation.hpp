#pragma once

// Runs a job that only evaluates.

#include <weft/evaluate.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/folder/evaluation_file.hpp"

namespace weft::job {

/// Evaluates on the job's files, or at its sites. Writes evaluation.json and report.html into the
/// options' `out`, unless that is empty. Throws Stopped if it is asked to stop.
EvaluationRecord run_evaluation(const JobConfig& job, const RunControl& control,
                                const ScoredModel& model = {});

/// Adds the model's file and round to a finished evaluation's folder, and writes its report again.
void record_model(const std::filesystem::path& out, const ScoredModel& model);

/// The same, as weft::run does it.
RunResult run_evaluation_job(const JobConfig& job, const RunOptions& options);

}  // namespace weft::job
