#include "actors/job/study/run_sweep.hpp"

#include <fmt/format.h>

#include "actors/job/folder/run_files.hpp"
#include "actors/job/study/baselines.hpp"
#include "actors/job/study/folds.hpp"
#include "actors/job/study/sweep_plan.hpp"

namespace weft::job {
namespace {

/// Says what a run's seed decides, and on which rows its best round is chosen.
void add_notes(const JobConfig& job, const Sweep& sweep, SweepPlan& plan) {
  std::vector<std::string>& notes = plan.notes;
  if (job.holdout.fraction > 0 && sweep.seeds.size() > 1) {
    if (job.source.value()["evaluate"].find("seed")) {
      plan.same_rows = "Every seed holds out the same rows, which evaluate.seed chooses.";
    } else {
      notes.emplace_back(
          "Each seed holds out other rows, so the spread includes that of the split. "
          "evaluate.seed would fix the split.");
    }
  } else if (sweep.seeds.size() > 1 && (job.evaluation || job.holdout.holds_rows())) {
    plan.same_rows = "Every seed is evaluated on the same rows.";
  }
  if (job.holdout.folds > 0) notes.emplace_back("A seed's figure is the mean over its folds.");
  if (job.evaluation || job.holdout.holds_rows()) {
    notes.push_back(
        fmt::format("The best round is chosen by {} on the {} rows, so its figures on those rows "
                    "are optimistic.",
                    job.best_round.metric, job.holdout.holds_rows() ? "held-out" : "test"));
  }
}

SweepPlan plan_of(const Sweep& sweep) {
  SweepPlan plan{.keys = sweep.keys, .settings = sweep.file.flattened()};
  for (const Combination& combination : sweep.combinations) {
    const JobConfig job = sweep.job(combination, sweep.seeds[0]);
    if (plan.rows.empty()) {
      plan.best_metric = job.best_round.metric;
      add_notes(job, sweep, plan);
    }
    plan.rows.push_back({combination.name, combination.variant, combination.values, job.rounds(),
                         job.holdout.folds, job.has_baselines});
    for (const std::int64_t seed : sweep.seeds) {
      plan.rows.back().runs.push_back(
          {fmt::format("seed {}", seed), run_folder_name(combination, seed)});
    }
  }
  return plan;
}

}  // namespace

std::string run_folder_name(const Combination& combination, std::int64_t seed) {
  return fmt::format("runs/{}/seed-{}", combination.folder, seed);
}

RunResult run_sweep(const Sweep& sweep, const Part& part) {
  SweepPlan plan = plan_of(sweep);
  const auto save_plan = [&] { write_sweep_plan(part.folder(), plan); };
  StudyFolder folder(part, StudyKind::sweep, save_plan);
  RunResult whole;
  const std::size_t seeds = sweep.seeds.size();
  const std::size_t total = sweep.combinations.size() * seeds;
  std::vector<std::string> failed;
  for (std::size_t i = 0; i < total; ++i) {
    part.control().throw_if_stopped();
    const Combination& combination = sweep.combinations[i / seeds];
    SweepPlan::Run& run = plan.rows[i / seeds].runs[i % seeds];
    const Part own =
        folder.part(run.folder, fmt::format("run {} of {} ({}{}{})", i + 1, total, combination.name,
                                            combination.name.empty() ? "" : ", ", run.name));
    const std::optional<std::string> failure = own.attempt(
        [&] { add_result(whole, run_job(sweep.job(combination, sweep.seeds[i % seeds]), own)); });
    if (whole.stopped) return whole;
    if (failure) {
      run.failure = *failure;
      whole.failures.push_back(failed.emplace_back(own.name() + ": " + *failure));
    }
    if (plan.failures == whole.failures) continue;
    plan.failures = whole.failures;
    if (folder.has_begun()) save_plan();
  }
  if (failed.size() == total) throw Error("every run of the sweep failed; " + failed[0]);
  const Comparison comparison = report_sweep(part.folder(), plan, part.folder() / report_name);
  whole.tables.push_back(comparison_table(comparison));
  std::vector<std::string> notes = comparison.remarks();
  notes.insert(notes.end(), comparison.notes.begin(), comparison.notes.end());
  add_notes_table(notes, whole);
  return whole;
}

}  // namespace weft::job
