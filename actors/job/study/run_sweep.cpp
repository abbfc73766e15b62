#include "actors/job/study/run_sweep.hpp"

#include <fmt/format.h>

#include "actors/job/folder/run_files.hpp"
#include "actors/job/study/comparison.hpp"
#include "actors/job/study/folds.hpp"
#include "runtime/base/file.hpp"

namespace weft::job {
namespace {

/// Says what a run's seed decides, and on which rows its best round is chosen.
std::vector<std::string> notes_on(const JobConfig& job, const Sweep& sweep) {
  std::vector<std::string> notes;
  if (job.holdout.fraction > 0 && sweep.seeds.size() > 1) {
    notes.emplace_back(
        job.source.value()["evaluate"].find("seed")
            ? "Every seed holds out the same rows, which evaluate.seed chooses."
            : "Each seed holds out other rows, so the spread includes that of the split. "
              "evaluate.seed would fix the split.");
  } else if (sweep.seeds.size() > 1 && (job.evaluation || job.holdout.holds_rows())) {
    notes.emplace_back("Every seed is evaluated on the same rows.");
  }
  if (job.holdout.folds > 0) notes.emplace_back("A seed's figure is the mean over its folds.");
  if (job.evaluation || job.holdout.holds_rows()) {
    notes.push_back(
        fmt::format("The best round is chosen by {} on the {} rows, so its figures on those rows "
                    "are optimistic.",
                    job.best_round.metric, job.holdout.holds_rows() ? "held-out" : "test"));
  }
  return notes;
}

std::vector<std::filesystem::path> runs_in(const Part& part, const JobConfig& job) {
  if (job.holdout.folds == 0) return {part.folder()};
  std::vector<std::filesystem::path> folds;
  for (std::int64_t fold = 1; fold <= job.holdout.folds; ++fold) {
    folds.push_back(part.folder() / fold_folder(fold));
  }
  return folds;
}

void write_page(const Sweep& sweep, const Comparison& comparison, const Part& part) {
  // Only the folder's own name: a report may be shared, and must not reveal the full path.
  const std::string page = comparison_page(std::filesystem::canonical(part.folder()).filename(),
                                           comparison, sweep.file.flattened());
  detail::replace_file(part.folder() / report_name, {std::as_bytes(std::span(page))});
}

}  // namespace

std::string run_folder_name(const Combination& combination, std::int64_t seed) {
  return fmt::format("runs/{}/seed-{}", combination.folder, seed);
}

RunResult run_sweep(const Sweep& sweep, const Part& part) {
  StudyFolder folder(part, StudyKind::sweep);
  RunResult whole;
  Comparison comparison{.over = "seeds", .keys = sweep.keys};
  const std::size_t total = sweep.combinations.size() * sweep.seeds.size();
  std::size_t begun = 0;
  std::vector<std::string> failed;
  for (const Combination& combination : sweep.combinations) {
    std::vector<Trial> trials;
    bool has_baselines = false;
    for (const std::int64_t seed : sweep.seeds) {
      part.control().throw_if_stopped();
      Trial& trial =
          trials.emplace_back(fmt::format("seed {}", seed), run_folder_name(combination, seed));
      const Part own = folder.part(
          trial.path, fmt::format("run {} of {} ({}{}{})", ++begun, total, combination.name,
                                  combination.name.empty() ? "" : ", ", trial.name));
      const std::optional<std::string> failure = own.attempt([&] {
        const JobConfig job = sweep.job(combination, seed);
        if (comparison.best_metric.empty()) {
          comparison.best_metric = job.best_round.metric;
          comparison.notes = notes_on(job, sweep);
        }
        has_baselines = job.has_baselines;
        trial.runs = runs_in(own, job);
        const RunResult result = run_job(job, own);
        add_result(whole, result);
        trial.outcome = outcome_of(result);
      });
      if (whole.stopped) return whole;
      if (!failure) continue;
      trial.outcome = Outcome::failed;
      trial.reason = *failure;
      whole.failures.push_back(failed.emplace_back(own.name() + ": " + *failure));
    }
    comparison.add({combination.name, combination.variant, combination.values}, trials,
                   has_baselines);
  }
  if (failed.size() == total) throw Error("every run of the sweep failed; " + failed[0]);
  comparison.failures = whole.failures;
  write_comparison(part.folder(), comparison);
  write_page(sweep, comparison, part);
  for (const std::string& note : comparison.notes) part.control().info(note);
  whole.tables.push_back(comparison_table(comparison));
  return whole;
}

}  // namespace weft::job
