// weft::run: checks all that a job asks for, and then runs it.

#include <fmt/format.h>

#include <algorithm>
#include <weft/job.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/evaluate/run_evaluation.hpp"
#include "actors/job/run/same_settings.hpp"
#include "actors/job/run/survey.hpp"
#include "actors/job/study/folds.hpp"
#include "actors/job/study/run_sweep.hpp"

namespace weft::job {
namespace {

/// Each part reads the starting weights anew, so the first part must not replace them.
void check_model_is_outside(const JobConfig& job, const std::filesystem::path& out) {
  const std::filesystem::path folder = std::filesystem::weakly_canonical(absolute(out) / "");
  for (const char* key : {"file", "weights"}) {
    const auto file = job.source.value()["model"].find(key);
    if (!file || file->object<Plan>() != nullptr) continue;
    const std::filesystem::path below =
        std::filesystem::weakly_canonical(absolute(file->path())).lexically_relative(folder);
    if (below.empty() || *below.begin() == "..") continue;
    file->fail(
        "is in the folder that --overwrite replaces, and this job reads it for each of its runs");
  }
}

void check_many_runs(const JobConfig& job, const RunOptions& options) {
  if (options.trace) throw Error("--trace is for one run, and not for folds or a sweep");
  if (job.parallel && is_launched()) {
    throw Error("a launch trains one run, and not folds or a sweep; start a launch for each run");
  }
}

void check_job(const JobConfig& job, const RunOptions& options) {
  check_run(job, options);
  if (!job.has_baselines && job.holdout.folds == 0) return;
  if (job.holdout.folds > 0) check_many_runs(job, options);
  if (options.overwrite) check_model_is_outside(job, options.out);
  if (options.resume) check_resumable(job, file_digests(job), options.out);
}

void check_combination(const Sweep& sweep, const Combination& combination,
                       const RunControl& control) {
  const RunOptions& options = control.options();
  const JobConfig job = sweep.job(combination, sweep.seeds[0]);
  const auto check = [&] {
    check_run(job, options);
    // A job on raw data has not read its model or [train] yet.
    if (job.needs_survey()) job.options().check(training_before_survey(job));
  };
  combination.name.empty() ? check() : in_context(printable(combination.name), check);
  check_many_runs(job, options);
  if (options.overwrite) check_model_is_outside(job, options.out);
  const Digests files = options.resume ? file_digests(job) : Digests();
  for (const std::int64_t seed : sweep.seeds) {
    control.throw_if_stopped();
    const std::filesystem::path folder = options.out / run_folder_name(combination, seed);
    if (options.resume && exists(folder))
      check_resumable(sweep.job(combination, seed), files, folder);
  }
}

}  // namespace
}  // namespace weft::job

weft::RunResult weft::run(const Job& job, const RunOptions& options) {
  using namespace weft::job;
  const Job::State& state = job.state();
  if (state.config.is_evaluation) return run_evaluation_job(state.config, options);
  const Part whole(options);
  try {
    if (!state.sweep) {
      check_job(state.config, options);
      return run_job(state.config, whole);
    }
    for (const Combination& combination : state.sweep->combinations) {
      check_combination(*state.sweep, combination, whole.control());
    }
    return run_sweep(*state.sweep, whole);
  } catch (const Stopped&) {
    return {.stopped = true};
  }
}
