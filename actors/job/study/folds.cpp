#include "actors/job/study/folds.hpp"

#include <fmt/format.h>

#include <weft/evaluation.hpp>

#include "actors/job/config/experiment.hpp"
#include "actors/job/folder/evaluation_file.hpp"
#include "actors/job/run/same_settings.hpp"
#include "actors/job/study/baselines.hpp"
#include "actors/job/study/comparison.hpp"

namespace weft::job {
namespace {

/// The evaluation of each fold's best round, for the model in the folder `path` of every fold.
std::vector<EvaluationRecord> read_folds(const std::filesystem::path& top, const std::string& path,
                                         std::int64_t folds) {
  std::vector<EvaluationRecord> records;
  for (std::int64_t fold = 1; fold <= folds; ++fold) {
    const std::filesystem::path run = top / fold_folder(fold);
    std::optional<EvaluationRecord> record =
        path.empty() ? read_evaluation(run) : read_baseline(read_inputs(run), run / path);
    if (record && record->evaluations.holdout) records.push_back(std::move(*record));
  }
  return records;
}

/// Scores each row by the model that did not train on it. Test files are left out: every fold has
/// scored the same rows of those.
EvaluationRecord out_of_fold(const std::vector<EvaluationRecord>& folds) {
  EvaluationRecord whole{0, folds[0].task, folds[0].classes, folds[0].labels};
  std::vector<Evaluation> all;
  std::map<std::string, std::vector<Evaluation>> by_site;
  for (const EvaluationRecord& fold : folds) {
    if (fold.classes != whole.classes) {
      throw Error("the folds have different classes, so their evaluations cannot be combined");
    }
    const SiteEvaluations& held = fold.evaluations.holdout.value();
    all.push_back(held.all);
    for (const auto& [site, evaluation] : held.sites) by_site[site].push_back(evaluation);
  }
  SiteEvaluations& held = whole.evaluations.holdout.emplace(combine_folds(all));
  for (const auto& [site, own] : by_site) held.sites[site] = combine_folds(own);
  return whole;
}

void write_out_of_fold(const JobConfig& job, const Part& part, StudyFolder& folder) {
  const std::int64_t folds = job.holdout.folds;
  const std::vector<EvaluationRecord> records = read_folds(part.folder(), "", folds);
  if (std::ssize(records) < folds) {
    part.control().warn(fmt::format("only {} of the {} folds could be evaluated on held-out rows",
                                    records.size(), folds));
  }
  if (records.empty()) return;
  const EvaluationRecord whole = out_of_fold(records);
  write_evaluation(part.folder(), whole);
  std::vector<std::string> baselines{pooled_folder};
  for (const auto& [site, evaluation] : whole.evaluations.holdout.value().sites) {
    if (site != "." && site != "..") baselines.push_back(baseline_folder(site));
  }
  for (const std::string& path : baselines) {
    // One that lacks a fold has fewer rows than the federated model, and is not shown beside it.
    const std::vector<EvaluationRecord> own = read_folds(part.folder(), path, folds);
    if (own.empty()) {
      std::error_code ignored;
      std::filesystem::remove(part.folder() / path / evaluation_name, ignored);
      continue;
    }
    folder.record(path);
    std::filesystem::create_directories(part.folder() / path);
    write_evaluation(part.folder() / path, out_of_fold(own));
  }
}

}  // namespace

RunResult run_folds(const JobConfig& job, const Part& part) {
  StudyFolder folder(part, StudyKind::folds);
  RunResult whole;
  Comparison comparison{.over = "folds", .best_metric = job.best_round.metric};
  std::vector<Trial> trials;
  for (std::int64_t fold = 1; fold <= job.holdout.folds; ++fold) {
    const std::string name = fmt::format("fold {} of {}", fold, job.holdout.folds);
    const Part own = folder.part(fold_folder(fold), name);
    const RunResult result = run_with_baselines(as_part(job, {fold}), own);
    add_result(whole, result);
    if (whole.stopped) return whole;
    trials.push_back(
        {fmt::format("fold {}", fold), fold_folder(fold), {own.folder()}, outcome_of(result)});
  }
  comparison.add({}, trials, job.has_baselines);
  comparison.finish();
  write_out_of_fold(job, part, folder);
  write_comparison(part.folder(), comparison);
  write_whole_report(part);
  whole.tables.push_back(comparison_table(comparison));
  std::vector<std::string> notes = comparison.remarks();
  notes.insert(notes.end(), comparison.notes.begin(), comparison.notes.end());
  add_sites_table(job, part, whole, notes);
  return whole;
}

RunResult run_job(const JobConfig& job, const Part& part) {
  return job.holdout.folds > 0 ? run_folds(job, part) : run_with_baselines(job, part);
}

void check_resumable(const JobConfig& job, const Digests& files,
                     const std::filesystem::path& folder) {
  check_same_settings(job, files, folder);
  for (std::int64_t fold = 1; fold <= std::max<std::int64_t>(job.holdout.folds, 1); ++fold) {
    check_same_settings(job, files, folder / fold_folder(fold));
  }
}

}  // namespace weft::job
