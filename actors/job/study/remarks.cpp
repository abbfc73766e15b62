#include "actors/job/study/remarks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/metrics_file.hpp"
#include "actors/job/folder/run_inputs.hpp"

namespace weft::job {
namespace {

/// One run of a trial: its own, or one of its folds.
struct ComparedRun {
  Trial* trial = nullptr;
  std::string title;  ///< Of the trial, with its combination.
  std::string fold;   ///< Such as "in fold 2 ", if the trial has several runs.
  RunInputs inputs;
  std::int64_t rounds = 0;
  bool asks_every_site = true;  ///< Whether every site is to train in every round.
  /// By site, the rounds that went on without it. Every site that the run has seen is here.
  std::map<std::string, std::int64_t> missed;
  /// For the last round and the best, the sites that evaluated it.
  std::map<std::int64_t, std::set<std::string>> evaluated;
  std::string group;  ///< Runs of the same group should have the same sites.

  void remark(const std::string& text) const { trial->remarks.push_back(fold + text); }
};

void read_sites(ComparedRun& run, const std::filesystem::path& folder) {
  const History history = History::load(folder);
  if (!history.has_site_work()) return;  // A parallel run gives the same result on any nodes.
  run.rounds = history.rounds;
  bool holds_rows = false;
  for (const auto& [key, value] : history.summary.settings) {
    const bool has_buffer = key == "federation.strategy" && value.find("fedbuff") != value.npos;
    if (key == "federation.fraction" || has_buffer) run.asks_every_site = false;
    holds_rows = holds_rows || key == "evaluate.holdout" || key == "evaluate.folds" ||
                 (key == "evaluate.test_split" && value == "true");
  }
  for (const auto& [name, site] : history.sites) {
    std::set<std::int64_t> trained;
    for (const auto& [round, seconds] : site.seconds) trained.insert(round);
    for (const History::Dropout& dropout : site.dropouts) trained.erase(dropout.round);
    run.missed[name] =
        run.asks_every_site ? run.rounds - std::ssize(trained) : std::ssize(site.dropouts);
  }
  if (!holds_rows) return;
  for (const std::int64_t round : {best_round_of(history), history.rounds}) {
    if (round == 0) continue;
    std::set<std::string>& sites = run.evaluated[round];
    const MetricsLine line = read_metrics_line(folder / metrics_name, round);
    for (const MetricsLine& site : line.value("holdout_sites", MetricsLine())) {
      if (!site.contains("site") || !site["site"].is_string()) continue;
      run.missed.try_emplace(*sites.insert(site["site"].get<std::string>()).first);
    }
  }
}

std::string site_list(const std::vector<std::string>& sites) {
  constexpr std::size_t most_named = 10;
  const std::size_t named = std::min(most_named, sites.size());
  return printable(
      fmt::format("{}{}", fmt::join(std::span(sites).first(named), ", "),
                  named < sites.size() ? fmt::format(" and {} more", sites.size() - named) : ""));
}

void remark_on_sites(const ComparedRun& run, const std::set<std::string>& all_sites) {
  std::map<std::int64_t, std::vector<std::string>> by_missed;
  std::vector<std::string> unscored;
  for (const std::string& site : all_sites) {
    const std::int64_t if_unseen = run.asks_every_site ? run.rounds : 0;
    const std::int64_t missed = run.missed.contains(site) ? run.missed.at(site) : if_unseen;
    if (missed > 0) by_missed[missed].push_back(site);
    const auto lacks_site = [&](const auto& round) { return !round.second.contains(site); };
    if (std::ranges::any_of(run.evaluated, lacks_site)) unscored.push_back(site);
  }
  for (const auto& [missed, sites] : by_missed) {
    run.remark(fmt::format("trained without {} in {} of {}", site_list(sites), missed,
                           counted(run.rounds, "round")));
  }
  if (!unscored.empty()) run.remark("was not evaluated at " + site_list(unscored));
}

/// By the settings or paths that a digest depends on, and by its site or file: the first run that
/// had it.
using FirstDigests =
    std::map<std::pair<std::string, std::string>, std::pair<std::string, const ComparedRun*>>;

void remark_on_data(const ComparedRun& run, FirstDigests& first) {
  const auto compare = [&](const Digests& digests, const std::string& context, const char* what) {
    for (const auto& [name, digest] : digests) {
      const auto& [expected, other] =
          first.try_emplace({context, name}, digest, &run).first->second;
      if (digest == expected) continue;
      run.remark(fmt::format("is not comparable with {}: {}{} changed between them", other->title,
                             what, printable(name)));
    }
  };
  compare(run.inputs.files, run.inputs.paths, "");
  compare(run.inputs.sites, run.inputs.split, "the rows at ");
  if (const auto& sites = run.inputs.changed_sites; !sites.empty()) {
    run.remark("is not comparable: the rows changed during it at " +
               site_list({sites.begin(), sites.end()}));
  }
}

}  // namespace

void add_remarks(Comparison& comparison) {
  std::vector<ComparedRun> runs;
  std::map<std::string, std::set<std::string>> sites;
  for (ComparisonRow& row : comparison.rows) {
    for (Trial& trial : row.trials) {
      if (row.model != "federated" || !trial.has_figures()) continue;
      for (const std::filesystem::path& folder : trial.runs) {
        ComparedRun& run = runs.emplace_back(&trial, row.title_of(trial));
        if (trial.runs.size() > 1) run.fold = "in fold " + folder.filename().string() + ' ';
        run.inputs = read_inputs(folder);
        // A sweep may vary the simulated sites, but not the real ones.
        if (run.inputs.split.empty()) run.group = row.name;
        read_sites(run, folder);
        for (const auto& [site, missed] : run.missed) sites[run.group].insert(site);
      }
    }
  }
  FirstDigests first;
  for (const ComparedRun& run : runs) {
    remark_on_sites(run, sites[run.group]);
    remark_on_data(run, first);
  }
}

}  // namespace weft::job
