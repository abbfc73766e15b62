// The HTML page with which a sweep ends.

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "actors/job/folder/history.hpp"
#include "actors/job/report/drawing.hpp"
#include "actors/job/report/results.hpp"
#include "actors/job/study/comparison.hpp"

namespace weft::job {
namespace {

/// Lines are told apart by these many colours and dashes.
constexpr std::size_t line_colours = 8;
constexpr std::size_t line_dashes = 3;

std::string escaped_table(Rows cells) {
  for (auto& row : cells) {
    for (std::string& cell : row) cell = name_html(cell);
    // A wide table would otherwise wrap a long name after every word.
    constexpr std::size_t long_name = 40;
    if (row[0].size() > long_name) row[0] = R"(<div style="min-width: 13rem">)" + row[0] + "</div>";
  }
  return figures_table(cells);
}

/// A column for each row of the comparison would not fit a large sweep, so the metrics go across.
std::string every_metric_table(const Comparison& comparison, Figures Trial::* round) {
  const std::vector<std::string> metrics = comparison.metrics(round);
  Rows cells{{""}};
  cells[0].insert(cells[0].end(), metrics.begin(), metrics.end());
  for (const ComparisonRow& row : comparison.rows) {
    if (!row.spread(round, "round") && !row.spread(round, "holdout_loss")) continue;
    cells.push_back({row.title()});
    for (const std::string& name : metrics) {
      cells.back().push_back(spread_text(row.spread(round, name), row));
    }
  }
  return cells.size() > 1 ? escaped_table(cells) : "";
}

/// The mean of each metric over a row's runs, for the rounds that all of them have.
std::map<std::string, Curve> mean_curves(const ComparisonRow& row,
                                         const std::vector<std::string>& metrics) {
  std::map<std::string, std::map<std::int64_t, std::pair<double, double>>> sums;
  double runs = 0;
  for (const Trial& trial : row.trials) {
    if (!trial.has_figures()) continue;
    for (const std::filesystem::path& run : trial.runs) {
      History history = History::load(run);
      ++runs;
      for (const std::string& name : metrics) {
        for (const auto& [round, value] : history.metrics[name]) {
          sums[name][round].first += value;
          ++sums[name][round].second;
        }
      }
    }
  }
  std::map<std::string, Curve> curves;
  for (const auto& [name, rounds] : sums) {
    for (const auto& [round, sum] : rounds) {
      if (sum.second == runs) curves[name].emplace_back(round, sum.first / runs);
    }
  }
  return curves;
}

std::string mean_charts(const Comparison& comparison) {
  if (comparison.rows.size() > line_colours * line_dashes) return "";
  const std::vector<std::string> metrics = comparison.main_metrics();
  std::deque<Curve> curves;
  std::map<std::string, std::vector<Line>> lines;
  std::int64_t rounds = 0;
  std::size_t style = 0;
  // One run that has diverged would flatten all the other curves.
  std::set<std::string> left_out;
  for (const ComparisonRow& row : comparison.rows) {
    if (std::ranges::count(row.trials, Outcome::diverged, &Trial::outcome) > 0) {
      left_out.insert(row.name);
    }
    if (left_out.contains(row.name)) continue;
    const std::map<std::string, Curve> own = mean_curves(row, metrics);
    for (const auto& [name, curve] : own) {
      rounds = std::max(rounds, curve.back().first);
      lines[name].push_back(
          {row.title(), &curves.emplace_back(curve), style % line_colours, style / line_colours});
    }
    if (!own.empty()) ++style;
  }
  std::string body;
  for (const std::string& name : metrics) body += chart(name, lines[name], rounds, 0);
  return body.empty() ? "" : R"(<div class="charts">)" + body + "</div>";
}

std::string failure_list(const Comparison& comparison) {
  std::string items;
  for (const std::string& failure : comparison.failures) {
    items += "<li>" + name_html(failure) + "</li>\n";
  }
  for (const ComparisonRow& row : comparison.rows) {
    for (const Trial& trial : row.trials) {
      if (trial.outcome != Outcome::diverged) continue;
      items += fmt::format("<li>{}, {}: diverged</li>\n", name_html(row.title()), html(trial.name));
    }
  }
  if (items.empty()) return "";
  return "<p>A run that failed is in no mean. A run that diverged is, but its combination is in no "
         "chart.</p>\n<ul>" +
         items + "</ul>";
}

std::string remark_list(const Comparison& comparison) {
  std::string items;
  for (const std::string& remark : comparison.remarks()) {
    items += "<li>" + name_html(remark) + "</li>\n";
  }
  if (items.empty()) return "";
  return "<p>These runs are in the means, which may therefore mislead.</p>\n<ul>" + items + "</ul>";
}

std::string trials_table(const Comparison& comparison) {
  const std::vector<std::string> metrics = comparison.main_metrics();
  Rows cells{{"", "state", "last round", "best round"}};
  for (const std::string& name : metrics)
    cells[0].insert(cells[0].end(), {"last " + name, "best " + name});
  cells[0].emplace_back("folder");
  for (const ComparisonRow& row : comparison.rows) {
    if (row.model != "federated") continue;
    for (const Trial& trial : row.trials) {
      cells.push_back({row.title() + ", " + trial.name, std::string(to_string(trial.outcome))});
      for (const Figures* figures : {&trial.last, &trial.best}) {
        cells.back().push_back(
            figures->contains("round") ? fmt::format("{:g}", figures->at("round")) : "-");
      }
      for (const std::string& name : metrics) {
        for (const Figures* figures : {&trial.last, &trial.best}) {
          cells.back().push_back(figures->contains(name)
                                     ? (trial.approximate.contains(name) ? "~" : "") +
                                           value_text(figures->at(name))
                                     : "-");
        }
      }
      cells.back().push_back(trial.path);
    }
  }
  return escaped_table(cells);
}

std::string settings_list(const std::vector<std::pair<std::string, std::string>>& settings) {
  std::string text;
  for (const auto& [key, value] : settings) text += fmt::format("{} = {}\n", key, value);
  return "<pre>" + lines_html(text) + "</pre>";
}

}  // namespace

std::string comparison_page(const std::string& title, const Comparison& comparison,
                            const std::vector<std::pair<std::string, std::string>>& settings) {
  std::string body = escaped_table(comparison_table(comparison));
  for (const std::string& note : comparison.notes) {
    body += R"(<p class="note">)" + name_html(note) + "</p>\n";
  }
  body += section("Runs with other sites or data", remark_list(comparison));
  body += section("Runs that failed or diverged", failure_list(comparison));
  body += section("Means by round", mean_charts(comparison));
  body += section("All metrics of the best round", every_metric_table(comparison, &Trial::best));
  body += section("All metrics of the last round", every_metric_table(comparison, &Trial::last));
  body += section("Each run", trials_table(comparison));
  body += section("Settings", settings_list(settings));
  return html_page(title, body);
}

}  // namespace weft::job
