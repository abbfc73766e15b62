#include "actors/job/study/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <weft/evaluation.hpp>

#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/report/results.hpp"
#include "actors/job/run/evaluation_notes.hpp"
#include "actors/job/study/baselines.hpp"
#include "actors/job/study/remarks.hpp"
#include "runtime/base/file.hpp"
#include "runtime/data/csv.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

constexpr int comparison_version = 1;
constexpr std::array compared_rounds{std::pair("last", &Trial::last),
                                     std::pair("best", &Trial::best)};

std::vector<std::string> all_metrics() {
  std::vector<std::string> names;
  for (const char* rows : {"test_", "holdout_"}) {
    for (const std::string_view name : metric_names()) names.push_back(rows + std::string(name));
  }
  names.insert(names.end(), {"train_loss", "epsilon", "round"});
  return names;
}

Figures figures_at(const History& history, std::int64_t round) {
  Figures figures;
  for (const std::string& name : all_metrics()) {
    if (!history.metrics.contains(name)) continue;
    const bool is_evaluated_loss = name == "test_loss" || name == "holdout_loss";
    for (const auto& [at, value] : history.metrics.at(name)) {
      // A line has null for a metric that is not defined, and for a loss that is not finite.
      if (at == round && (std::isfinite(value) || is_evaluated_loss)) figures[name] = value;
    }
  }
  return figures;
}

/// Only the metrics that all of them have.
Figures mean_of(const std::vector<Figures>& runs) {
  Figures means;
  for (const auto& [name, first] : runs.at(0)) {
    double sum = 0;
    const auto add = [&, &name = name](const Figures& run) {
      if (run.contains(name)) sum += run.at(name);
      return run.contains(name);
    };
    if (std::ranges::all_of(runs, add)) means[name] = sum / static_cast<double>(runs.size());
  }
  return means;
}

void note_estimates(Trial& trial, const std::string& prefix, const Evaluation& evaluation) {
  for (const Estimate& one : estimates(evaluation)) {
    if (one.approximate) trial.approximate.insert(prefix + one.name);
  }
  std::ranges::move(evaluation_notes(evaluation), std::back_inserter(trial.notes));
}

void read_figures(Trial& trial) {
  std::vector<Figures> last;
  std::vector<Figures> best;
  for (const fs::path& run : trial.runs) {
    const History history = History::load(run);
    last.push_back(figures_at(history, history.rounds));
    best.emplace_back(figures_at(history, best_round_of(history))).erase("epsilon");
    // Only the best round's counts are kept, and the last round is taken to be as approximate.
    const auto [test, holdout] = read_evaluation(run).value_or(EvaluationRecord()).evaluations;
    if (test) note_estimates(trial, "test_", *test);
    if (holdout) note_estimates(trial, "holdout_", holdout->all);
  }
  trial.last = mean_of(last);
  trial.best = mean_of(best);
}

void read_pooled_figures(Trial& trial) {
  for (fs::path& run : trial.runs) {
    if (const auto cause = baseline_mismatch(read_inputs(run), run / pooled_folder))
      throw Error(*cause);
    run /= pooled_folder;
    const std::string state = History::load(run).summary.state;
    if (state.starts_with("failed")) throw Error(state);
  }
  read_figures(trial);
}

/// Each held-out row is scored by its own site's baseline, at that baseline's best round.
void read_alone_figures(Trial& trial) {
  std::vector<Figures> best;
  for (const fs::path& run : std::exchange(trial.runs, {})) {
    const std::optional<Results> results = Results::load(run);
    if (!results || !results->all.alone) throw Error("a site has no baseline");
    note_estimates(trial, "holdout_", *results->all.alone);
    Figures& figures = best.emplace_back();
    for (const Estimate& one : estimates(*results->all.alone)) {
      figures["holdout_" + one.name] = one.value;
    }
  }
  trial.best = mean_of(best);
}

ComparisonRow with_figures(ComparisonRow row, const char* model, void (*read)(Trial&)) {
  row.model = model;
  for (Trial& trial : row.trials) {
    if (!trial.has_figures()) continue;
    try {
      if (row.model != "federated") trial.outcome = Outcome::finished;
      read(trial);
    } catch (const Error&) {
      trial.outcome = Outcome::failed;
      // The error may have a full path, and the comparison may be shared.
      trial.reason = row.model == "federated" ? "its metrics cannot be read" : "it has no result";
    }
  }
  return row;
}

std::int64_t count_of(const ComparisonRow& row, Outcome outcome) {
  return std::ranges::count(row.trials, outcome, &Trial::outcome);
}

std::string number_field(std::optional<double> value) {
  return value ? fmt::format("{}", *value) : "";
}

std::string list_field(const std::vector<std::string>& items) {
  return items.empty() ? "" : data::text_field(fmt::format("{}", fmt::join(items, " ")));
}

std::string to_csv(const Comparison& comparison) {
  const std::array metrics{comparison.metrics(&Trial::last), comparison.metrics(&Trial::best)};
  const auto metrics_of = [&](Figures Trial::* round) -> const std::vector<std::string>& {
    return metrics.at(round == &Trial::last ? 0 : 1);
  };
  std::string text = "variant";
  for (const std::string& key : comparison.keys) text += ',' + data::text_field(key);
  text += ",model,runs,failed,diverged";
  for (const auto& [round, figures] : compared_rounds) {
    for (const std::string& name : metrics_of(figures))
      text += fmt::format(",{0}_{1}_mean,{0}_{1}_sd", round, name);
  }
  text += ",unfinished,approximate,remarks";
  for (const ComparisonRow& row : comparison.rows) {
    text += '\n' + data::text_field(row.variant);
    for (const std::string& value : row.values) text += ',' + data::text_field(value);
    text += fmt::format(",{},{},{},{}", row.model, row.trials.size(),
                        count_of(row, Outcome::failed), count_of(row, Outcome::diverged));
    std::vector<std::string> approximate;
    std::vector<std::string> remarks = row.remarks();
    const std::int64_t with_figures = std::ranges::count_if(row.trials, &Trial::has_figures);
    for (const auto& [round, figures] : compared_rounds) {
      for (const std::string& name : metrics_of(figures)) {
        const std::optional<Spread> spread = row.spread(figures, name);
        text +=
            spread ? fmt::format(",{},{}", spread->mean, number_field(spread->deviation)) : ",,";
        if (spread && spread->approximate)
          approximate.push_back(fmt::format("~{}_{}", round, name));
        if (spread && spread->count < with_figures) {
          remarks.push_back(fmt::format("{}_{} is of only {} of the {} runs.", round, name,
                                        spread->count, row.trials.size()));
        }
      }
    }
    text += fmt::format(",{},{},{}", count_of(row, Outcome::unfinished), list_field(approximate),
                        list_field(remarks));
  }
  return text + '\n';
}

OrderedJson row_json(const ComparisonRow& row, const Comparison& comparison) {
  OrderedJson json{
      {"variant", row.variant}, {"values", OrderedJson::object()}, {"model", row.model}};
  for (std::size_t i = 0; i < row.values.size(); ++i)
    json["values"][comparison.keys[i]] = row.values[i];
  for (const auto& [round, figures] : compared_rounds) {
    json[round] = OrderedJson::object();
    for (const std::string& name : all_metrics()) {
      const std::optional<Spread> spread = row.spread(figures, name);
      if (!spread) continue;
      json[round][name] = {{"mean", spread->mean},
                           {"sd", spread->deviation.value_or(NAN)},
                           {"n", spread->count},
                           {"approximate", spread->approximate}};
    }
  }
  for (const Trial& trial : row.trials) {
    OrderedJson run{
        {"name", trial.name}, {"folder", trial.path}, {"state", to_string(trial.outcome)}};
    if (trial.outcome == Outcome::failed) run["reason"] = trial.reason;
    run["remarks"] = trial.remarks;
    run["approximate"] = trial.approximate;
    for (const auto& [round, figures] : compared_rounds) run[round] = trial.*figures;
    json["runs"].push_back(std::move(run));
  }
  return json;
}

}  // namespace

std::int64_t best_round_of(const History& history) {
  const auto rounds = history.metrics.find("best_round");
  const double round = rounds != history.metrics.end() ? rounds->second.back().second : 0;
  return round >= 1 && round <= static_cast<double>(history.rounds) ? std::llround(round) : 0;
}

Outcome outcome_of(const RunResult& result) {
  if (result.diverged) return Outcome::diverged;
  return result.stopped_early ? Outcome::stopped_early : Outcome::finished;
}

std::string_view to_string(Outcome outcome) {
  constexpr std::array<std::string_view, 5> names{"finished", "stopped early", "diverged",
                                                  "unfinished", "failed"};
  return names.at(static_cast<std::size_t>(outcome));
}

void add_result(RunResult& whole, const RunResult& part) {
  whole.rounds += part.rounds;
  whole.stopped = part.stopped;
  whole.diverged = whole.diverged || part.diverged;
  whole.failures.insert(whole.failures.end(), part.failures.begin(), part.failures.end());
}

std::string ComparisonRow::title() const {
  if (name.empty()) return model;
  return model == "federated" ? name : name + ": " + model;
}

std::string ComparisonRow::title_of(const Trial& trial) const {
  return name.empty() ? trial.name : name + ", " + trial.name;
}

std::vector<std::string> ComparisonRow::remarks() const {
  std::vector<std::string> all;
  for (const Trial& trial : trials) {
    for (const std::string& remark : trial.remarks) {
      all.push_back(fmt::format("{} {}.", title_of(trial), remark));
    }
  }
  return all;
}

std::string ComparisonRow::count_text() const {
  std::string text = std::to_string(trials.size());
  for (const Outcome outcome : {Outcome::failed, Outcome::diverged, Outcome::unfinished}) {
    const std::int64_t count = count_of(*this, outcome);
    if (count > 0) text += fmt::format(", {} {}", count, to_string(outcome));
  }
  const std::int64_t unlike =
      std::ranges::count_if(trials, [](const Trial& trial) { return !trial.remarks.empty(); });
  return unlike > 0 ? fmt::format("{}, {} with other sites or data", text, unlike) : text;
}

std::optional<Spread> ComparisonRow::spread(Figures Trial::* round,
                                            const std::string& metric) const {
  std::vector<double> found;
  for (const Trial& trial : trials) {
    if ((trial.*round).contains(metric)) found.push_back((trial.*round).at(metric));
  }
  if (found.empty()) return {};
  const auto count = static_cast<double>(found.size());
  Spread result{std::accumulate(found.begin(), found.end(), 0.0) / count, {}, std::ssize(found)};
  result.approximate = std::ranges::any_of(
      trials, [&](const Trial& trial) { return trial.approximate.contains(metric); });
  double squares = 0;
  for (const double value : found) squares += (value - result.mean) * (value - result.mean);
  if (found.size() > 1) result.deviation = std::sqrt(squares / (count - 1));
  return result;
}

void Comparison::add(ComparisonRow row, const std::vector<Trial>& trials, bool has_baselines) {
  row.trials = trials;
  rows.push_back(with_figures(row, "federated", read_figures));
  if (!has_baselines) return;
  // Real sites have no pooled baseline, and test files give no one figure for the sites alone.
  for (const ComparisonRow& baseline : {with_figures(row, "alone", read_alone_figures),
                                        with_figures(row, "pooled", read_pooled_figures)}) {
    if (std::ranges::any_of(baseline.trials, &Trial::has_figures)) rows.push_back(baseline);
  }
}

void Comparison::finish() {
  add_remarks(*this);
  // A sentence may have a run's own counts, so there can be one for each run.
  constexpr std::size_t most_notes = 8;
  std::set<std::string> own;
  bool is_approximate = false;
  for (const ComparisonRow& row : rows) {
    for (const Trial& trial : row.trials) {
      is_approximate = is_approximate || !trial.approximate.empty();
      // The folds' own sentences would contradict those on all the folds together.
      if (row.model != "federated" || over == "folds") continue;
      for (const std::string& note : trial.notes) {
        if (own.insert(note).second && own.size() <= most_notes) {
          notes.push_back(fmt::format("First in {}: {}", row.title_of(trial), note));
        }
      }
    }
  }
  if (is_approximate) notes.emplace_back(approximate_note);
}

std::vector<std::string> Comparison::remarks() const {
  std::vector<std::string> all;
  for (const ComparisonRow& row : rows) std::ranges::move(row.remarks(), std::back_inserter(all));
  return all;
}

std::vector<std::string> Comparison::metrics(Figures Trial::* round) const {
  std::vector<std::string> names = all_metrics();
  if (round == &Trial::best) std::erase(names, "epsilon");
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::none_of(rows, [&](const ComparisonRow& row) {
      return row.spread(&Trial::last, name) || row.spread(&Trial::best, name);
    });
  });
  return names;
}

std::vector<std::string> Comparison::main_metrics() const {
  const std::vector<std::string> all = metrics();
  const auto has = [&](const std::string& name) { return std::ranges::count(all, name) > 0; };
  const std::string rows_name = has("test_loss") && over != "folds" ? "test_" : "holdout_";
  std::vector<std::string> names;
  const auto add_if_new = [&](const std::string& name) {
    if (has(name) && names.size() < 2 && std::ranges::count(names, name) == 0)
      names.push_back(name);
  };
  if (best_metric != "loss") add_if_new(rows_name + best_metric);
  for (const char* name :
       {"dice", "accuracy", "auc", "rmse", "concordance", "within_site_concordance", "loss"}) {
    add_if_new(rows_name + name);
  }
  if (names.empty()) add_if_new("train_loss");
  return names;
}

std::string spread_text(const std::optional<Spread>& spread, const ComparisonRow& row) {
  if (!spread) return "-";
  std::string text = (spread->approximate ? "~" : "") + value_text(spread->mean);
  if (const auto& deviation = spread->deviation) {
    // It needs no more digits than the mean has.
    const bool is_negligible = *deviation < 0.0005 && std::abs(spread->mean) >= 0.0005;
    text += " ± " + value_text(is_negligible ? 0 : *deviation);
  }
  const bool is_of_all = spread->count == std::ssize(row.trials);
  return is_of_all ? text : fmt::format("{} (of {})", text, spread->count);
}

Rows comparison_table(const Comparison& comparison) {
  const std::vector<std::string> metrics = comparison.main_metrics();
  Rows table{{"mean ± sd", comparison.over}};
  for (const std::string& name : metrics) {
    for (const auto& [round, figures] : compared_rounds) {
      table[0].push_back(fmt::format("{} {}", round, name));
    }
  }
  const bool is_private = std::ranges::count(comparison.metrics(), "epsilon") > 0;
  if (is_private) table[0].emplace_back("epsilon");
  for (const ComparisonRow& row : comparison.rows) {
    table.push_back({row.title(), row.count_text()});
    for (const std::string& name : metrics) {
      for (const auto& [round, figures] : compared_rounds) {
        table.back().push_back(spread_text(row.spread(figures, name), row));
      }
    }
    if (is_private) table.back().push_back(spread_text(row.spread(&Trial::last, "epsilon"), row));
  }
  return table;
}

void write_comparison(const fs::path& folder, const Comparison& comparison) {
  OrderedJson json{{"weft_comparison", comparison_version},
                   {"over", comparison.over},
                   {"notes", comparison.notes}};
  for (const ComparisonRow& row : comparison.rows)
    json["rows"].push_back(row_json(row, comparison));
  const std::string text = json.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
  detail::replace_file(folder / comparison_json_name, {std::as_bytes(std::span(text))});
  data::save_table_text(folder / comparison_csv_name, to_csv(comparison));
}

}  // namespace weft::job
