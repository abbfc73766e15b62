#include "actors/job/report/page.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "actors/job/common/descriptor.hpp"
#include "actors/job/report/cautions.hpp"
#include "actors/job/report/drawing.hpp"
#include "actors/job/report/evaluation_sections.hpp"
#include "actors/job/report/privacy_section.hpp"
#include "actors/job/report/site_comparison.hpp"
#include "actors/job/report/training_sections.hpp"

namespace weft::job {
namespace {

using Runs = std::vector<ReportedRun>;
using Figures = std::vector<std::pair<std::string, std::string>>;

/// An HTML table. The first row is shown as the heading if several runs are compared, and is
/// otherwise left out.
std::string table(const Rows& rows, std::string_view element, bool marks_differences) {
  std::string out = R"(<div class="wide"><table class="rows">)";
  for (std::size_t i = rows[0].size() > 2 ? 0 : 1; i < rows.size(); ++i) {
    const auto cells = std::views::drop(rows[i], 1);
    const bool differs = std::ranges::adjacent_find(cells, std::not_equal_to()) != cells.end();
    out += marks_differences && i > 0 && differs ? R"(<tr class="differs">)" : "<tr>";
    out += R"(<th scope="row">)" + html(rows[i][0]) + "</th>";
    for (const std::string& cell : cells) {
      out += fmt::format(R"(<td class="text"><{0}>{1}</{0}></td>)", i == 0 ? "b" : element,
                         lines_html(cell));
    }
    out += "</tr>\n";
  }
  return out + "</table></div>\n";
}

/// A column for each run, and a row for each name for which any run has a value.
Rows side_by_side(const Runs& runs, const std::function<Figures(const ReportedRun&)>& figures_of) {
  Rows rows{{""}};
  std::map<std::string, std::size_t> row_of;
  for (std::size_t r = 0; r < runs.size(); ++r) {
    rows[0].push_back(runs[r].history.name);
    for (const auto& [key, value] : figures_of(runs[r])) {
      const auto [entry, is_new] = row_of.try_emplace(key, rows.size());
      if (is_new) rows.emplace_back(runs.size() + 1)[0] = key;
      rows[entry->second][r + 1] = value;
    }
  }
  const auto is_blank = [&](const auto& row) {
    return std::ranges::count(row, "") == std::ssize(runs);
  };
  rows.erase(std::remove_if(rows.begin() + 1, rows.end(), is_blank), rows.end());
  return rows;
}

Figures main_figures(const ReportedRun& run) {
  Figures figures = training_figures(run.history);
  figures.emplace(figures.begin(), "state", run.history.summary.state);
  if (!run.results) return figures;
  for (const std::string& metric : main_metrics(run.results->all.model)) {
    figures.emplace_back(run.results->is_of_training ? "best_" + metric : metric,
                         estimate_text(estimate_of(run.results->all.model, metric)));
  }
  return figures;
}

std::string confusion(const ReportedRun& run) {
  Summary shown = run.history.summary;
  if (const std::optional<Results>& results = run.results) {
    const Evaluation& all = results->all.model;
    const std::int64_t round = results->record.round;
    shown.confusion = all.confusion;
    shown.classes = results->record.classes;
    shown.confusion_of = fmt::format(
        "{}{}{}", results->all.name, round > 0 ? fmt::format(", after round {}", round) : "",
        has_several_labels(all) ? ", with all the labels of a row counted together" : "");
  }
  if (shown.confusion.empty()) return "";
  return fmt::format(
      R"(<p class="note">{}. A row is a label, and a column is the class given.</p>{})",
      html(shown.confusion_of), confusion_table(shown.confusion, shown.classes));
}

/// Each class's Dice score in the last round, for a run without evaluation.json.
std::string class_dice(const History& run) {
  if (run.class_dice.empty()) return "";
  std::string out = R"(<div class="wide"><table class="rows"><tr><th scope="row">class</th>)";
  std::size_t classes = 0;
  for (const auto& [name, scores] : run.class_dice) {
    out += "<td><b>" + html(name) + "</b></td>";
    classes = std::max(classes, scores.size());
  }
  for (std::size_t i = 0; i < classes; ++i) {
    const std::vector<std::string>& names = run.summary.classes;
    out += fmt::format("</tr>\n<tr><th scope=\"row\"><bdi>{}</bdi></th>",
                       i < names.size() ? html(names[i]) : std::to_string(i));
    for (const auto& [name, scores] : run.class_dice) {
      const bool is_known = i < scores.size() && !std::isnan(scores[i]);
      out += is_known ? fmt::format("<td>{:.4f}</td>", scores[i]) : "<td></td>";
    }
  }
  return out + "</tr></table></div>\n";
}

std::string each_class(const ReportedRun& run) {
  return run.results ? class_metrics(*run.results) : class_dice(run.history);
}

std::string gradients(const ReportedRun& run) {
  const std::string& text = run.history.summary.gradients;
  return text.empty() ? "" : "<pre>" + lines_html(text) + "</pre>";
}

/// A titled section with `part` of each run. Empty if no run has anything to show in it.
std::string each_run(std::string_view title, const Runs& runs,
                     std::string (*part)(const ReportedRun&)) {
  std::string out;
  for (const ReportedRun& run : runs) {
    const std::string own = part(run);
    if (!own.empty() && runs.size() > 1) out += "<h3>" + name_html(run.history.name) + "</h3>";
    out += own;
  }
  return section(title, out);
}

/// The charts by round of the runs, or of a single run's folds.
std::string curves_by_round(const Runs& runs) {
  std::vector<const History*> histories;
  for (const ReportedRun& run : runs) histories.push_back(&run.history);
  if (runs.size() > 1) return training_curves(histories, 0);
  const ReportedRun& run = runs[0];
  if (run.folds.empty())
    return training_curves(histories, run.results ? run.results->record.round : 0);
  histories.clear();
  for (const History& fold : run.folds) histories.push_back(&fold);
  return training_curves(histories, 0);
}

std::string overview_html(const Runs& runs) {
  return table(overview(runs), "span", false) +
         R"(<p class="note">Each figure is the last round's or a total, unless its name has "best".</p>)";
}

/// What a page about one run begins with.
std::string findings(const ReportedRun& run, const Results& results) {
  const std::string& state = run.history.summary.state;
  const bool has_ended_well =
      state.empty() || state.starts_with("finished") || state.starts_with("stopped early");
  std::string out = has_ended_well ? "" : R"(<p class="state">)" + lines_html(state) + "</p>\n";
  const bool suggests_baselines = results.is_of_training &&
                                  !run.history.summary.has_secure_aggregation() &&
                                  run.history.summary.setting("evaluate.baselines") != "true";
  return out + headline(run) + site_comparison(results, suggests_baselines) +
         section("Discrimination and calibration", score_curves(results)) +
         section("All metrics", all_metrics(results)) + section("Folds", fold_metrics(run));
}

}  // namespace

Rows overview(const Runs& runs) {
  return side_by_side(runs, main_figures);
}

std::string report_page(const Runs& runs) {
  const bool is_single = runs.size() == 1;
  const std::string classes =
      each_run("Each class", runs, each_class) + each_run("Confusion matrix", runs, confusion);
  const std::string privacy = each_run("Privacy", runs, privacy_section);
  std::string body;
  if (is_single && runs[0].results) {
    body = findings(runs[0], *runs[0].results) + classes + privacy +
           section("Training",
                   (runs[0].history.rounds > 0 ? overview_html(runs) : "") + curves_by_round(runs));
  } else {
    body = overview_html(runs) + each_run("Cautions", runs, cautions) +
           section("Training", curves_by_round(runs));
    if (!is_single) {
      body += each_run("All metrics", runs, [](const ReportedRun& run) {
        return run.results ? all_metrics(*run.results) : "";
      });
    }
    body += classes + privacy;
  }
  body += each_run("Time and traffic", runs,
                   [](const ReportedRun& run) { return site_rows(run.history); });
  body +=
      each_run("Lost nodes", runs, [](const ReportedRun& run) { return lost_nodes(run.history); });
  body += each_run("Gradient report", runs, gradients);
  const Rows settings =
      side_by_side(runs, [](const ReportedRun& run) { return run.history.summary.settings; });
  if (settings.size() > 1) body += section("Settings", table(settings, "code", true));
  const History& first = runs[0].history;
  const std::string title = first.summary.title.empty() ? first.name : first.summary.title;
  return html_page(is_single ? title : fmt::format("{} runs compared", runs.size()), body);
}

void write_atomically(const std::filesystem::path& file, const std::string& text) {
  const std::string failure = "cannot write " + file.string();
  const std::string draft = fmt::format("{}.{}.part", file.string(), getpid());
  try {
    Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), failure)
        .write(text, failure);
    if (rename(draft.c_str(), file.c_str()) != 0) fail_with_errno(failure);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace weft::job
