#include "actors/job/study/baselines.hpp"

#include <fmt/format.h>

#include "actors/job/common/text.hpp"
#include "actors/job/config/experiment.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/report/reported_run.hpp"
#include "actors/job/report/results.hpp"
#include "actors/job/run/evaluation_notes.hpp"
#include "actors/job/run/resume.hpp"
#include "actors/job/run/same_settings.hpp"
#include "actors/job/simulate/site_rows.hpp"

namespace weft::job {
namespace {

std::vector<std::string> sites_of(const JobConfig& job, const Checkpoint& run) {
  std::vector<std::string> sites;
  if (!job.simulation) {
    for (const auto& [site, round] : run.sites) sites.push_back(site);
    return sites;
  }
  for (std::int64_t i = 0; i < job.sites; ++i) sites.push_back(site_name(*job.simulation, i));
  return sites;
}

/// The sites that trained the model of the folder, or those of its folds, and did not evaluate it.
std::set<std::string> unevaluated_sites(const std::filesystem::path& folder,
                                        const Results& results) {
  std::set<std::string> sites;
  if (!results.is_at_sites()) return sites;
  const ReportedRun run = ReportedRun::load(folder);
  for (const History& history : run.folds.empty() ? std::vector{run.history} : run.folds) {
    if (!history.has_site_work()) continue;
    for (const auto& [site, work] : history.sites) sites.insert(site);
  }
  for (const Cohort& site : results.sites) sites.erase(site.name);
  return sites;
}

/// Trains the baselines of the run that has finished in `folder`.
void train_baselines(const JobConfig& job, const Part& part, RunFolder& folder, RunResult& result) {
  const std::optional<Checkpoint> run = peek_checkpoint(part.folder());
  if (!run) throw Error("the baselines need the run's checkpoint, in " + part.folder().string());
  if (job.holdout.fraction > 0 && (run->holdout_by_position || run->is_from_0_1())) {
    throw Error("a run that began in Weft 0.1 holds out other rows than its baselines would");
  }
  const JobConfig prepared = resumed_job(job, *run, part.folder());
  const auto train = [&](const JobPart& which, const std::string& path, const std::string& name) {
    if (result.stopped) return;
    const Part baseline(part, path, name, true, [&] { folder.parts().add(path); });
    const auto failure = baseline.attempt([&] {
      if (which.site == "." || which.site == "..") throw Error("its name cannot be a folder's");
      const JobConfig own = as_part(prepared, which);
      if (part.control().options().resume)
        check_same_settings(own, file_digests(own), baseline.folder());
      RunFolder own_folder = baseline.open(own);
      result.stopped = baseline.train(own, own_folder).stopped;
      const auto mismatch = baseline_mismatch(RunInputs::of(*run), baseline.folder());
      if (mismatch && !result.stopped) throw Error("it is not comparable: " + *mismatch);
    });
    if (failure) result.failures.push_back(baseline.name() + ": " + *failure);
  };
  std::vector<std::string> sites = sites_of(job, *run);
  if (std::ssize(sites) > max_baselines) {
    part.control().warn(fmt::format("only the first {} of the {} sites get a baseline",
                                    max_baselines, sites.size()));
    sites.resize(max_baselines);
  }
  for (const std::string& site : sites) {
    train({job.part.fold, site}, baseline_folder(site), site + " alone");
  }
  if (job.simulation) train({job.part.fold, "", true}, pooled_folder, "all rows pooled");
}

}  // namespace

RunResult run_with_baselines(const JobConfig& job, const Part& part) {
  RunFolder folder = part.open(job);
  RunResult result = part.train(job, folder);
  if (!job.has_baselines || result.stopped) return result;
  train_baselines(job, part, folder, result);
  write_whole_report(part);
  if (!result.stopped) add_sites_table(job, part, result);
  return result;
}

void write_whole_report(const Part& part) {
  try {
    write_report({part.folder()}, part.folder() / report_name);
  } catch (const Error& error) {
    part.control().warn(fmt::format("no report: {}", error.what()));
  }
}

void add_notes_table(const std::vector<std::string>& notes, RunResult& result) {
  if (notes.empty()) return;
  auto& table = result.tables.emplace_back();
  table.push_back({"Notes"});
  std::set<std::string> seen;
  for (const std::string& note : notes) {
    if (seen.insert(note).second) table.push_back({note});
  }
}

void add_sites_table(const JobConfig& job, const Part& part, RunResult& result,
                     std::vector<std::string> notes) {
  if (!part.name().empty()) return;
  const std::optional<Results> results = Results::load(part.folder());
  if (!results) return add_notes_table(notes, result);
  std::vector<std::string> metrics = main_metrics(results->all.model);
  if (job.best_round.metric != "loss") metrics = {job.best_round.metric};
  const bool has_alone = results->has_baselines();
  const bool has_pooled = results->all.pooled.has_value();
  std::vector<Cohort> cohorts = results->sites;
  if (std::ssize(cohorts) > max_baselines) cohorts.clear();
  // Without held-out rows, each site's line compares its baseline on the test rows.
  if (!results->is_at_sites()) {
    for (Cohort& site : cohorts) site.pooled = results->all.pooled;
  }
  if (results->is_at_sites() || cohorts.empty()) cohorts.push_back(results->all);
  if (results->test) cohorts.push_back(*results->test);

  auto& table = result.tables.emplace_back();
  for (const std::string& metric : metrics) {
    if (!table.empty()) table.emplace_back();
    table.push_back({fmt::format("{} (95% interval)", metric),
                     results->is_at_sites() ? "rows" : "test rows", "federated"});
    if (has_alone) table.back().emplace_back("alone");
    if (has_pooled) table.back().emplace_back("pooled");
    const auto cell = [&](const std::optional<Evaluation>& evaluation) {
      const std::optional<Estimate> estimate = estimate_of(evaluation, metric);
      if (estimate && estimate->approximate) notes.emplace_back(approximate_note);
      return estimate ? estimate_text(estimate) : "-";
    };
    for (const Cohort& cohort : cohorts) {
      table.push_back({cohort.name, covered_rows(cohort.model, metric), cell(cohort.model)});
      if (has_alone) table.back().push_back(cell(cohort.alone));
      if (has_pooled) table.back().push_back(cell(cohort.pooled));
    }
  }
  for (const std::string& site : unevaluated_sites(part.folder(), *results)) {
    notes.push_back(printable(site) + " could not be evaluated, so no figure has its rows.");
  }
  std::ranges::move(evaluation_notes(results->all.model), std::back_inserter(notes));
  add_notes_table(notes, result);
}

}  // namespace weft::job
