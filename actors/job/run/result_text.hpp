#pragma once

// The lines with which `weft train` ends, and the log of a submitted job.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <weft/job.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/config/job_config.hpp"
#include "actors/job/run/evaluation_notes.hpp"
#include "actors/job/run/round_text.hpp"

namespace weft::job {

inline std::vector<std::string> held_out_lines(const SiteEvaluations& holdout) {
  constexpr std::size_t most = 20;
  std::vector<std::string> lines;
  bool has_mark = false;
  const auto add = [&](const std::string& name, const Evaluation& evaluation) {
    const std::string text = metrics_text("", evaluation);
    has_mark = has_mark || text.find('~') != std::string::npos;
    lines.push_back(
        fmt::format("  {}{}  {} held out", name, text, counted(evaluation.rows, "row")));
  };
  if (holdout.sites.size() <= most) {
    for (const auto& [site, evaluation] : holdout.sites) add(site, evaluation);
  }
  if (holdout.sites.size() > 1) add("All sites", holdout.all);
  for (const auto& dropout : holdout.dropped | std::views::take(most)) {
    lines.push_back(fmt::format("  {} could not be evaluated: {}", dropout.site, dropout.reason));
  }
  if (holdout.dropped.size() > most) {
    lines.push_back(fmt::format("  and {} more could not be", holdout.dropped.size() - most));
  }
  std::ranges::move(evaluation_notes(holdout.all), std::back_inserter(lines));
  if (has_mark) lines.emplace_back(approximate_note);
  return lines;
}

/// The result's tables, each after an empty line. Without any, each site's metrics of the last
/// round.
inline std::vector<std::string> result_lines(const RunResult& result, const Job& job) {
  const auto& last = result.last_round;
  if (last && last->evaluations.holdout && result.tables.empty() && !job.is_parallel()) {
    return held_out_lines(*last->evaluations.holdout);
  }
  std::vector<std::string> lines;
  for (const auto& table : result.tables) {
    lines.emplace_back();
    std::ranges::move(table_lines(table), std::back_inserter(lines));
  }
  return lines;
}

/// Says which round was the best. Empty if that was the last one.
inline std::string best_round_line(const RunResult& result, const Job& job) {
  if (!result.model || result.best_round <= 0 || result.best_round >= result.rounds) return "";
  const std::string& metric = job.state().config.best_round.metric;
  return fmt::format("round {} had the {} {}, and is kept as best.plan", result.best_round,
                     metric == "loss" ? "least" : "best", metric);
}

}  // namespace weft::job
