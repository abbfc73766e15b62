#include "actors/job/report/training_sections.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "actors/job/common/text.hpp"
#include "actors/job/report/drawing.hpp"

namespace weft::job {
namespace {

/// One chart of the report: its title and the metrics that it plots.
struct Topic {
  std::string title;
  std::vector<std::string> metrics;
};

const std::vector<Topic> topics{
    {"Loss", {"test_loss", "train_loss", "holdout_loss"}},
    {"Accuracy", {"test_accuracy", "holdout_accuracy"}},
    {"Dice, the mean without the background", {"test_dice", "holdout_dice"}},
    {"Area under the ROC curve", {"test_auc", "holdout_auc"}},
    {"Mean of the sites' own areas under the ROC curve", {"holdout_mean_site_auc"}},
    {"Error", {"test_rmse", "holdout_rmse", "test_mae", "holdout_mae"}},
    {"Concordance index",
     {"test_concordance", "holdout_concordance", "holdout_within_site_concordance"}},
    {"Privacy spent", {"epsilon"}},
    {"Seconds", {"seconds"}},
};

double total(const Curve& curve) {
  const auto values = std::views::values(curve);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double highest(const Curve& curve) {
  return curve.empty() ? 0 : std::ranges::max(std::views::values(curve));
}

std::string seconds_text(double seconds) {
  return seconds < 100 ? fmt::format("{:.3g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

std::string final_metric(const History& run, const std::string& name) {
  const auto metric = run.metrics.find(name);
  if (metric == run.metrics.end()) return "";
  if (name == "seconds") return fmt::format("{:.1f}", total(metric->second));
  const auto [round, last] = metric->second.back();
  if (std::isnan(last)) return "";
  const bool is_whole = name == "best_round" || name == "holdout_sites";
  const std::string text = fmt::format("{:.{}f}", last, is_whole ? 0 : 4);
  return round == run.rounds ? text : fmt::format("{} (round {})", text, round);
}

std::string dropout_list(const History& run) {
  constexpr std::size_t most = 100;
  std::multimap<std::int64_t, std::string> items;
  std::size_t count = 0;
  for (const auto& [name, site] : run.sites) {
    for (const auto& [round, cause, reason] : site.dropouts) {
      ++count;
      items.emplace(round,
                    fmt::format(R"(<li>Round {}: <bdi>{}</bdi> <span class="out">{}</span>: )"
                                "<bdi>{}</bdi></li>\n",
                                round, html(name), html(cause), html(reason)));
      if (items.size() > most) items.erase(items.begin());
    }
  }
  if (count == 0) return "<p>No site was left out of a round.</p>\n";
  return fmt::format("<details{}><summary>{}{}</summary><ul>{}</ul></details>\n",
                     count <= 10 ? " open" : "",
                     counted(static_cast<std::int64_t>(count), "dropout"),
                     count > most ? fmt::format(", of which the last {}", most) : "",
                     fmt::join(std::views::values(items), ""));
}

}  // namespace

std::vector<std::pair<std::string, std::string>> training_figures(const History& run) {
  std::vector<std::pair<std::string, std::string>> figures{
      {"rounds", run.rounds > 0 ? std::to_string(run.rounds) : ""},
      {"sites", run.has_site_work() ? std::to_string(run.sites.size()) : ""},
      {"holdout_sites", final_metric(run, "holdout_sites")}};
  for (const Topic& topic : topics) {
    for (const std::string& name : topic.metrics)
      figures.emplace_back(name, final_metric(run, name));
  }
  double bytes = 0;
  for (const auto& [name, site] : run.sites) bytes += total(site.sent) + total(site.received);
  figures.emplace_back("traffic", run.has_site_work() ? size_text(bytes) : "");
  figures.emplace_back("best_round", final_metric(run, "best_round"));
  return figures;
}

std::string training_curves(const std::vector<const History*>& runs, std::int64_t best_round) {
  const std::int64_t rounds = std::ranges::max(runs | std::views::transform(&History::rounds));
  std::string out;
  for (const Topic& topic : topics) {
    std::vector<Line> lines;
    for (std::size_t r = 0; r < runs.size(); ++r) {
      for (std::size_t f = 0; f < topic.metrics.size(); ++f) {
        const auto metric = runs[r]->metrics.find(topic.metrics[f]);
        if (metric == runs[r]->metrics.end()) continue;
        lines.push_back(runs.size() == 1 ? Line{metric->first, &metric->second, lines.size()}
                                         : Line{runs[r]->name + ": " + metric->first,
                                                &metric->second, r, f % 3});
      }
    }
    out += chart(topic.title, lines, rounds, best_round);
  }
  return out.empty() ? "" : R"(<div class="charts">)" + out + "</div>\n";
}

std::string lost_nodes(const History& run) {
  return run.sites.empty() || run.has_site_work() ? "" : dropout_list(run);
}

std::string site_rows(const History& run) {
  if (!run.has_site_work()) return "";
  constexpr std::size_t most = 50;
  struct Row {
    std::string name;
    const History::Site* site;
    Curve bytes;
  };
  std::vector<Row> rows;
  double longest = 0;
  double largest = 0;
  for (const auto& [name, site] : run.sites) {
    Curve& bytes = rows.emplace_back(Row{name, &site, site.sent}).bytes;
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i].second += site.received[i].second;
    longest = std::max(longest, highest(site.seconds));
    largest = std::max(largest, highest(bytes));
  }
  std::string out = fmt::format(
      R"(<p class="note">Each site's time and bytes, by round. A full bar is {}, or {}. )"
      R"(A <span class="out">red</span> one is a round that went on without the site.)",
      seconds_text(longest), size_text(largest));
  if (rows.size() > most) {
    out +=
        fmt::format(" These are the {} of {} sites with the most dropouts, and then the slowest.",
                    most, rows.size());
    std::ranges::stable_sort(rows, std::greater(), [](const Row& row) {
      return std::pair(row.site->dropouts.size(), highest(row.site->seconds));
    });
    rows.resize(most);
  }
  out += "</p>\n";
  for (const auto& [name, site, bytes] : rows) {
    // An absent site also has an entry for the round, but with no bytes.
    const auto rounds = std::ranges::count_if(bytes, [](const auto& at) { return at.second > 0; });
    out += fmt::format(
        R"(<div class="site"><bdi class="text">{}</bdi><div>{}<small>{} in {}</small></div>)"
        "<div>{}<small>{} to it, {} from it</small></div></div>\n",
        html(name), strip(site->seconds, site->dropouts, run.rounds, longest, seconds_text),
        seconds_text(total(site->seconds)), counted(rounds, "round"),
        strip(bytes, site->dropouts, run.rounds, largest, size_text), size_text(total(site->sent)),
        size_text(total(site->received)));
  }
  return out + dropout_list(run);
}

}  // namespace weft::job
