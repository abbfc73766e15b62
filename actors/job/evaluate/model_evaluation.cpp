// A finished evaluation as tables, notes and JSON.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <weft/evaluate.hpp>

#include "actors/job/folder/evaluation_file.hpp"
#include "actors/job/report/results.hpp"

namespace weft {
namespace {

using Table = std::vector<std::vector<std::string>>;

/// One set of rows, or one class.
struct Scored {
  std::vector<std::string> heading;
  std::vector<Estimate> estimates;
};

/// A row for each entry, and a column for each of these metrics that some entry has.
Table table_of(std::vector<std::string> heading, const std::vector<Scored>& entries,
               const std::vector<std::string_view>& metrics) {
  Table table{std::move(heading)};
  for (const Scored& entry : entries) table.push_back(entry.heading);
  for (const std::string_view name : metrics) {
    const auto has_it = [&](const Scored& entry) {
      return find_estimate(entry.estimates, name).has_value();
    };
    if (std::ranges::none_of(entries, has_it)) continue;
    table[0].emplace_back(metric_title(name));
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::optional<Estimate> own = find_estimate(entries[i].estimates, name);
      table[i + 1].push_back(own ? job::estimate_text(own) : "-");
    }
  }
  return table;
}

Table transposed(const Table& table) {
  Table turned(table.at(0).size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) turned[i].push_back(row[i]);
  }
  return turned;
}

Scored scored_rows(const std::string& name, const Evaluation& evaluation) {
  return {
      {name, fmt::format("{}{}", evaluation.rows, evaluation.on_test_split ? " (test split)" : "")},
      estimates(evaluation)};
}

}  // namespace

std::string ScoredModel::sentence() const {
  if (round == 0) return fmt::format("The model is {}.", file.empty() ? "in memory" : file);
  if (best_round == 0 || best_round == round) {
    return fmt::format("The model is {}, of round {}{}.", file, round,
                       best_round == 0 ? "" : ", the run's best");
  }
  return fmt::format(
      "The model is {}, of round {}, the run's last. Its best round is {}: score that with --best, "
      "or give its best.plan.",
      file, round, best_round);
}

const Evaluation& ModelEvaluation::all() const {
  if (evaluations.holdout) return evaluations.holdout->all;
  if (!evaluations.test) throw Error("nothing was evaluated");
  return *evaluations.test;
}

std::vector<Table> ModelEvaluation::tables() const {
  std::vector<Scored> sets;
  if (const auto& holdout = evaluations.holdout) {
    for (const auto& [site, own] : holdout->sites) sets.push_back(scored_rows(site, own));
    if (sets.size() > 1) sets.push_back(scored_rows("all", holdout->all));
  }
  if (evaluations.test) sets.push_back(scored_rows("value (95% interval)", *evaluations.test));

  // A few sites fit side by side. More get a row each, with only the main metrics.
  constexpr std::size_t most_columns = 6;
  std::vector<Table> result;
  if (sets.size() <= most_columns) {
    result.push_back(transposed(table_of({"", "Rows"}, sets, metric_names())));
  } else {
    std::vector<std::string> main = job::main_metrics(all());
    if (task == Task::survival) main = {"concordance", "within_site_concordance"};
    result.push_back(table_of({"Site", "Rows"}, sets, {main.begin(), main.end()}));
    result.push_back(
        transposed(table_of({"", "Rows"}, {scored_rows("all", all())}, metric_names())));
  }

  const bool by_label = has_several_labels(all());
  if (all().classes == 2 && !by_label) return result;
  const std::vector<std::string>& names = by_label ? labels : classes;
  std::vector<Scored> each;
  for (const auto& [index, support, own] : per_class(all())) {
    each.push_back({{index < names.size() ? names[index] : std::to_string(index),
                     support ? std::to_string(*support) : "-"},
                    own});
  }
  if (!each.empty()) {
    result.push_back(table_of({by_label ? "Label" : "Class", "Count"}, each, metric_names()));
  }
  return result;
}

std::vector<std::string> ModelEvaluation::notes() const {
  std::vector<std::string> all_notes;
  if (!model.file.empty()) all_notes.push_back(model.sentence());
  if (all().classes == 2 && !has_several_labels(all())) {
    all_notes.push_back(fmt::format("The positive class is {:?}, from a probability above 0.5.",
                                    classes.size() == 2 ? classes[1] : "1"));
  } else if (find_estimate(estimates(all()), "f1")) {
    all_notes.push_back(fmt::format(
        "{}, specificity, precision and F1 are macro averages.",
        find_estimate(estimates(all()), "auc") ? "AUC, PR AUC, sensitivity" : "Sensitivity"));
  }
  if (std::ranges::any_of(estimates(all()), &Estimate::approximate) ||
      (evaluations.holdout && std::ranges::any_of(evaluations.holdout->sites, [](const auto& site) {
         return std::ranges::any_of(estimates(site.second), &Estimate::approximate);
       }))) {
    all_notes.emplace_back("~ marks a value that is estimated from binned scores.");
  }
  std::ranges::move(withheld(all()), std::back_inserter(all_notes));
  return all_notes;
}

std::string ModelEvaluation::json() const {
  return job::estimates_text({model.round, task, classes, labels, evaluations});
}

ModelEvaluation ModelEvaluation::load(const std::filesystem::path& folder) {
  std::optional<job::EvaluationRecord> record = job::read_evaluation(folder);
  if (!record) throw Error(fmt::format("{} has no {}", folder.string(), job::evaluation_name));
  return {record->task,
          std::move(record->classes),
          std::move(record->labels),
          std::move(record->evaluations),
          {.round = record->round}};
}

}  // namespace weft
