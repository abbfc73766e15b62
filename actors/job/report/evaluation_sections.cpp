#include "actors/job/report/evaluation_sections.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "actors/job/common/text.hpp"
#include "actors/job/report/cautions.hpp"
#include "actors/job/report/drawing.hpp"

namespace weft::job {
namespace {

std::string rows_text(const Results& results) {
  const std::int64_t rows = results.all.model.rows;
  if (!results.is_at_sites()) return counted(rows, "test row");
  const char* kind = results.all.model.on_test_split ? "test row"
                     : results.is_of_training        ? "held-out row"
                                                     : "row";
  return counted(rows, kind) + " at " + counted(std::ssize(results.sites), "site");
}

std::string tiles(const Evaluation& evaluation) {
  std::vector<std::string> names = main_metrics(evaluation);
  for (const char* name : {"sensitivity", "specificity", "pr_auc", "brier"})
    names.emplace_back(name);
  std::string out;
  for (const std::string& name : names) {
    const std::optional<Estimate> estimate = estimate_of(evaluation, name);
    if (!estimate) continue;
    out += fmt::format("<div><small>{}</small><b>{}{}</b><small>{}</small></div>",
                       title_html(estimate->name), estimate->approximate ? "~" : "",
                       value_text(estimate->value), interval_text(*estimate));
  }
  return R"(<div class="tiles">)" + out + "</div>\n";
}

/// A sentence on the site with the worst value of each main metric.
std::string weakest_sites(const Results& results) {
  if (!results.is_at_sites() || results.sites.size() < 2) return "";
  std::vector<std::string> parts;
  for (const std::string& metric : main_metrics(results.all.model)) {
    const Cohort* site = worst_first(results.sites, metric).front();
    if (const std::optional<Estimate> worst = estimate_of(site->model, metric)) {
      parts.push_back(fmt::format("{} is worst at <b>{}</b>: {}.", title_html(metric),
                                  name_html(site->name), estimate_text(worst)));
    }
  }
  return parts.empty() ? "" : fmt::format("<p>{}</p>\n", fmt::join(parts, " "));
}

std::string positive_class_text(const Results& results) {
  const std::vector<std::string>& classes = results.record.classes;
  const Evaluation& all = results.all.model;
  if (has_several_labels(all))
    return " Each figure is over all the labels of a row; each label's own are below.";
  if (all.classes > 2)
    return " Sensitivity, specificity, precision and F1 are means over the classes.";
  if (all.classes != 2) return "";
  return fmt::format(" The positive class is {}, at a probability over 0.5.",
                     name_html(classes.size() == 2 ? classes[1] : "1"));
}

/// The evaluations whose curves are drawn together, each with the style of its line.
std::vector<std::pair<const Evaluation*, Series>> curve_sources(const Results& results) {
  constexpr std::size_t most_sites = 5;
  const Cohort& all = results.all;
  std::vector<std::pair<const Evaluation*, Series>> sources{
      {&all.model, {.label = results.has_baselines() ? "Federated" : all.name, .is_main = true}}};
  if (all.alone) sources.push_back({&*all.alone, {.label = "Each site alone", .colour = 1}});
  if (all.pooled) sources.push_back({&*all.pooled, {.label = "Pooled", .colour = 2}});
  if (!results.is_at_sites() || results.sites.size() < 2 || results.sites.size() > most_sites) {
    return sources;
  }
  for (std::size_t i = 0; i < results.sites.size(); ++i) {
    const Cohort& site = results.sites[i];
    sources.push_back({&site.model, {.label = site.name, .colour = 3 + i, .is_minor = true}});
  }
  return sources;
}

std::string label_name(const std::vector<std::string>& names, std::size_t index) {
  return index < names.size() ? names[index] : std::to_string(index);
}

/// The curves that share the charts: each label's if a row has several, or else each model's.
std::vector<std::pair<Curves, Series>> curves_to_draw(const Results& results) {
  constexpr std::size_t most_labels = 8;
  std::vector<std::pair<Curves, Series>> drawn;
  const Evaluation& all = results.all.model;
  if (has_several_labels(all)) {
    for (std::size_t i = 0; i < std::min(all.scores.size(), most_labels); ++i) {
      drawn.push_back(
          {curves(all, i), {.label = label_name(results.record.labels, i), .colour = i}});
    }
    return drawn;
  }
  for (const auto& [evaluation, style] : curve_sources(results)) {
    drawn.emplace_back(curves(*evaluation), style);
  }
  return drawn;
}

/// A table with a row for each list of estimates, and a column for each metric that any has.
std::string estimates_table(Rows rows, const std::vector<std::vector<Estimate>>& lists) {
  for (const std::string_view metric : metric_names()) {
    const auto has_it = [&](const auto& list) { return find_estimate(list, metric).has_value(); };
    // The table has each site's own AUC, so their mean would add nothing.
    if (metric == "mean_site_auc" || std::ranges::none_of(lists, has_it)) continue;
    rows[0].push_back(title_html(metric));
    for (std::size_t i = 0; i < lists.size(); ++i) {
      const std::optional<Estimate> estimate = find_estimate(lists[i], metric);
      rows[i + 1].push_back(estimate && std::isfinite(estimate->value)
                                ? fmt::format("{}{}<small>{}</small>",
                                              estimate->approximate ? "~" : "",
                                              value_text(estimate->value), interval_text(*estimate))
                                : "");
    }
  }
  return figures_table(rows);
}

std::string mean_and_deviation(const std::vector<double>& values, bool is_approximate) {
  if (values.size() < 2) return "";
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  for (const double value : values) mean += value / count;
  double variance = 0;
  for (const double value : values) variance += (value - mean) * (value - mean) / (count - 1);
  return (is_approximate ? "~" : "") + value_text(mean) + " &#177; " +
         value_text(std::sqrt(variance));
}

}  // namespace

std::string headline(const ReportedRun& run) {
  if (!run.results) return "";
  const Results& results = *run.results;
  std::string title = "Evaluation";
  const bool has_intervals =
      std::ranges::any_of(main_metrics(results.all.model), [&](const std::string& metric) {
        return estimate_of(results.all.model, metric).value_or(Estimate()).interval.has_value();
      });
  std::string note = "On " + rows_text(results) + (has_intervals ? ", with 95% intervals." : ".");
  if (!run.folds.empty()) {
    title = fmt::format("Cross-validation over {} folds", run.folds.size());
    note += " Each row is scored by the best round of the fold that held it out.";
  } else if (results.record.round > 0 && results.is_of_training) {
    title = fmt::format("Best round: {} of {}", results.record.round, run.history.rounds);
  }
  note += positive_class_text(results);
  if (run.history.rounds > 1 || !run.folds.empty()) {
    note += fmt::format(
        " These rows also chose the round, so the figures may be a little high. Confirm them "
        "on new rows, with <code>weft evaluate</code> on {}.",
        run.folds.empty() ? "<code>best.plan</code>" : "a run of the job without folds");
  }
  return section(title, tiles(results.all.model) + cautions(run) + weakest_sites(results) +
                            R"(<p class="note">)" + note + "</p>\n");
}

std::string score_curves(const Results& results) {
  std::vector<Series> roc;
  std::vector<Series> pr;
  std::vector<Series> calibration;
  bool is_approximate = false;
  for (const auto& [points, style] : curves_to_draw(results)) {
    is_approximate |= points.approximate;
    roc.emplace_back(style).points = points.roc;
    pr.emplace_back(style).points = points.pr;
    // A site has too few rows in each tenth for a calibration curve of its own.
    if (style.is_minor) continue;
    Series& trace = calibration.emplace_back(style);
    for (const CalibrationPoint& point : points.calibration) {
      trace.points.push_back({point.predicted, point.observed});
      trace.intervals.push_back(style.is_main ? point.interval : std::nullopt);
    }
  }
  const std::string charts =
      unit_chart({"ROC curve", "1 - specificity", "Sensitivity", true}, roc) +
      unit_chart({"Precision-recall curve", "Recall", "Precision", false}, pr) +
      unit_chart({"Calibration", "Predicted probability", "Observed share", true}, calibration);
  if (charts.empty()) return "";
  return R"(<div class="charts squares">)" + charts + "</div>\n" +
         (is_approximate
              ? R"(<p class="note">The curves come from counts in bins of scores, since )"
                "no row's own score leaves its site.</p>\n"
              : "");
}

std::string all_metrics(const Results& results) {
  Rows rows{{"", "Model", "Rows"}};
  std::vector<std::vector<Estimate>> lists;
  const auto add = [&](const Cohort& cohort, bool only_alone) {
    std::string name = name_html(cohort.name);
    for (const auto& [label, evaluation] : models_of(cohort)) {
      if (only_alone && (!cohort.alone || evaluation != &*cohort.alone)) continue;
      rows.push_back({std::exchange(name, ""), label, std::to_string(evaluation->rows)});
      lists.push_back(estimates(*evaluation));
    }
  };
  add(results.all, false);
  for (const Cohort* site : shown_sites(results)) add(*site, !results.is_at_sites());
  if (results.test) add(*results.test, false);
  if (!results.has_baselines()) {
    for (auto& row : rows) row.erase(row.begin() + 1);
  }
  return estimates_table(rows, lists) +
         R"(<p class="note">Under each value is its 95% interval. A value with ~ comes from binned )"
         "counts. An empty cell is not defined for those rows, or was withheld.</p>\n";
}

std::string class_metrics(const Results& results) {
  constexpr std::size_t most = 100;
  const Evaluation& all = results.all.model;
  const bool by_label = has_several_labels(all);
  std::vector<ClassEstimates> classes = per_class(all);
  if (classes.empty() || (all.classes == 2 && !by_label)) return "";
  const std::string note =
      classes.size() > most
          ? fmt::format(R"(<p class="note">The first {} of {}. evaluation.json has all.</p>)", most,
                        classes.size())
          : "";
  classes.resize(std::min(classes.size(), most));
  const bool has_support =
      std::ranges::any_of(classes, [](const auto& c) { return c.support.has_value(); });
  Rows rows{{by_label ? "Label" : "Class"}};
  if (has_support) rows[0].emplace_back(by_label ? "Positives" : "Labels");
  std::vector<std::vector<Estimate>> lists;
  for (const auto& [index, support, own] : classes) {
    rows.push_back(
        {name_html(label_name(by_label ? results.record.labels : results.record.classes, index))});
    if (has_support) rows.back().push_back(support ? std::to_string(*support) : "");
    lists.push_back(own);
  }
  return estimates_table(rows, lists) + note;
}

std::string fold_metrics(const ReportedRun& run) {
  if (run.folds.empty() || !run.results) return "";
  Rows rows{{"", "Best round", "Rows"}};
  for (std::size_t i = 0; i < run.folds.size(); ++i) {
    const std::optional<Results>& fold = run.fold_results[i];
    rows.push_back({html(run.folds[i].name), fold ? std::to_string(fold->record.round) : "",
                    fold ? std::to_string(fold->all.model.rows) : ""});
  }
  rows.push_back({"Mean &#177; standard deviation", "", ""});
  for (const std::string& metric : main_metrics(run.results->all.model)) {
    rows[0].push_back(title_html(metric));
    std::vector<double> values;
    bool is_approximate = false;
    for (std::size_t i = 0; i < run.folds.size(); ++i) {
      const std::optional<Results>& fold = run.fold_results[i];
      const auto estimate = fold ? estimate_of(fold->all.model, metric) : std::nullopt;
      if (estimate) values.push_back(estimate->value);
      is_approximate |= estimate && estimate->approximate;
      rows[i + 1].push_back(estimate_text(estimate));
    }
    rows.back().push_back(mean_and_deviation(values, is_approximate));
  }
  return figures_table(rows);
}

}  // namespace weft::job
