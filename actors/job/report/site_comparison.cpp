#include "actors/job/report/site_comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "actors/job/common/text.hpp"
#include "actors/job/report/drawing.hpp"
#include "runtime/evaluation/ranking.hpp"

namespace weft::job {
namespace {

using enum Difference::Verdict;

std::string difference_html(const Cohort& cohort, const std::string& metric) {
  const std::optional<Difference> gap = difference(cohort, metric);
  if (!gap) return "";
  const double size = estimate_of(cohort.model, metric).value().value;
  const auto text = [&](double value) { return (value > 0 ? "+" : "") + value_text(value, size); };
  const std::optional<Interval>& interval = gap->estimate.interval;
  const std::string amount =
      text(gap->estimate.value) +
      (interval ? fmt::format(" ({} to {})", text(interval->low), text(interval->high)) : "");
  if (gap->verdict == unclear) return R"(<span class="verdict">)" + amount + "</span>";
  const char* word = gap->verdict == better ? "better" : "worse";
  return fmt::format(R"(<span class="verdict {0}">{1}, {0}</span>)", word, amount);
}

/// A sentence that sorts the sites by how the model compares with their own baselines.
std::string answer(const Results& results, const std::string& metric) {
  constexpr std::array phrases{"<b>clearly better</b> at",
                               "ahead, but not clearly, at",
                               "ahead, with no interval to judge by, at",
                               "equal at",
                               "behind, with no interval to judge by, at",
                               "behind, but not clearly, at",
                               "<b>clearly worse</b> at"};
  constexpr std::size_t equal = phrases.size() / 2;
  std::array<std::vector<std::string>, phrases.size()> groups;
  std::vector<std::string> unknown;
  for (const Cohort& site : results.sites) {
    const std::optional<Difference> gap = difference(site, metric);
    if (!gap) {
      unknown.push_back(site.name);
      continue;
    }
    const double gain = gap->estimate.value * (better_when(metric) == Better::higher ? 1 : -1);
    const std::size_t certainty = gap->verdict != unclear ? 3 : gap->estimate.interval ? 2 : 1;
    const std::size_t group = gain > 0 ? equal - certainty : gain < 0 ? equal + certainty : equal;
    groups.at(group).push_back(site.name);
  }
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (!groups.at(i).empty()) parts.push_back(phrases.at(i) + (" " + names_html(groups.at(i))));
  }
  if (parts.empty()) return "";
  return fmt::format("<p><b>{}.</b> Beside each site's own model, the federated one is {}.{}</p>\n",
                     title_html(metric), fmt::join(parts, "; "),
                     unknown.empty() ? "" : " There is no figure for " + names_html(unknown) + ".");
}

/// Whether a site has too few rows of one of two classes for an AUC over all its rows.
bool has_rare_class(const Cohort& site) {
  const Evaluation& rows = site.model;
  if (rows.classes != 2 || has_several_labels(rows)) return false;
  const std::int64_t binned = rows.scores.empty() ? 0 : detail::binned_labels(rows.scores[0]);
  return !rows.auc || (binned > 0 && binned < rows.labels);
}

/// A model that always gives the commoner class can have a high accuracy, and be of no use.
bool accuracy_misleads(const Cohort& site) {
  return has_rare_class(site) || gives_one_class(site.model) ||
         (site.alone && gives_one_class(*site.alone));
}

/// The answer in one sentence, from the clear differences in any of the metrics.
std::string short_answer(const Results& results, const std::vector<std::string>& metrics) {
  std::vector<std::string> helped;
  std::vector<std::string> harmed;
  std::vector<std::string> set_aside;
  bool has_intervals = false;
  for (const Cohort& site : results.sites) {
    std::set<Difference::Verdict> verdicts;
    for (const std::string& metric : metrics) {
      const std::optional<Difference> gap = difference(site, metric);
      if (!gap || !gap->estimate.interval) continue;
      if (metric != "accuracy" || !accuracy_misleads(site)) {
        verdicts.insert(gap->verdict);
      } else if (gap->verdict != unclear) {
        set_aside.push_back(site.name);
      }
    }
    has_intervals |= !verdicts.empty();
    if (verdicts.contains(better)) helped.push_back(site.name);
    if (verdicts.contains(worse)) harmed.push_back(site.name);
  }
  if (!has_intervals) return "";
  std::string text;
  if (!helped.empty())
    text += "The federated model scores clearly better at " + names_html(helped) + ". ";
  if (!harmed.empty())
    text += "The site's own model scores clearly better at " + names_html(harmed) + ".";
  if (text.empty() && set_aside.empty())
    text = "These rows show no clear gain or loss at any site.";
  if (text.empty()) {
    text = "The only clear difference is in accuracy at " + names_html(set_aside) +
           ", where accuracy says little.";
  }
  return R"(<p class="answer">)" + text + "</p>\n";
}

std::string accuracy_warnings(const Results& results) {
  std::vector<std::string> one_class;
  std::vector<std::string> rare_class;
  for (const Cohort& site : results.sites) {
    if (site.alone && gives_one_class(*site.alone)) {
      one_class.push_back(site.name);
    } else if (has_rare_class(site)) {
      rare_class.push_back(site.name);
    }
  }
  std::string out;
  if (!one_class.empty()) {
    out += fmt::format(
        "<p>At {}, the site's own model gives nearly every row the same class, so its accuracy is "
        "about that class's share of the rows.</p>\n",
        names_html(one_class));
  }
  if (!rare_class.empty()) {
    out += fmt::format(
        "<p>At {}, one class has very few rows, so accuracy there says little about that "
        "class.</p>\n",
        names_html(rare_class));
  }
  return out;
}

/// One metric of each cohort and model, as intervals on a common axis.
std::string forest_plot(const Results& results, const std::vector<const Cohort*>& cohorts,
                        const std::string& metric) {
  std::vector<IntervalGroup> groups;
  for (const Cohort* cohort : cohorts) {
    IntervalGroup group{fmt::format("<b>{}</b> <small>{} row{}</small>{}", name_html(cohort->name),
                                    covered_rows(cohort->model, metric),
                                    cohort->model.rows == 1 ? "" : "s",
                                    difference_html(*cohort, metric))};
    for (const auto& [label, evaluation] : models_of(*cohort)) {
      const std::size_t colour = evaluation == &cohort->model                     ? 0
                                 : cohort->alone && evaluation == &*cohort->alone ? 1
                                                                                  : 2;
      const std::optional<Estimate> estimate = estimate_of(*evaluation, metric);
      group.rows.push_back({results.has_baselines() ? label : "", colour, estimate,
                            estimate ? estimate_text(estimate) : "not available"});
    }
    groups.push_back(std::move(group));
  }
  return interval_chart(title_html(metric), groups);
}

}  // namespace

std::string site_comparison(const Results& results, bool suggests_baselines) {
  const bool has_baselines = results.has_baselines();
  if (!has_baselines && results.sites.size() < 2) return "";
  std::vector<const Cohort*> cohorts = shown_sites(results);
  const std::size_t shown = cohorts.size();
  cohorts.push_back(&results.all);

  const std::vector<std::string> metrics = main_metrics(results.all.model);
  std::string answers = short_answer(results, metrics);
  std::string plots;
  for (const std::string& metric : metrics) {
    answers += answer(results, metric);
    plots += forest_plot(results, cohorts, metric);
  }
  std::string note = "A line is a 95% interval.";
  if (has_baselines) {
    note += fmt::format(
        " <i>Alone</i> is trained on one site's rows{}. Each model is scored on the same rows, at "
        "its own best round. "
        "Beside each site is the federated figure minus its own model's. A difference is called "
        "clear if its interval leaves out 0. That interval is on the wide side, as it does not "
        "pair the rows.",
        results.all.pooled ? ", and <i>pooled</i> on all the rows in one place" : "");
  } else if (suggests_baselines) {
    note +=
        " To compare with what each site could train alone, set <code>baselines = true</code> "
        "in the job's <code>[evaluate]</code>.";
  }
  if (shown < results.sites.size()) {
    note += fmt::format(" These are the weakest {} of {} sites.", shown, results.sites.size());
  }
  return section(has_baselines ? "Did federating help, and whom?" : "Each site",
                 answers + accuracy_warnings(results) + R"(<div class="charts">)" + plots +
                     R"(</div><p class="note">)" + note + "</p>");
}

}  // namespace weft::job
