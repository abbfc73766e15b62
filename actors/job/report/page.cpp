#include "actors/job/report/page.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "actors/job/common/descriptor.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/report/drawing.hpp"

namespace weft::job {
namespace {

using Runs = std::vector<History>;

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

std::string curves(const Runs& runs) {
  const std::int64_t rounds = std::ranges::max(runs | std::views::transform(&History::rounds));
  std::string out;
  for (const Topic& topic : topics) {
    std::vector<Line> lines;
    for (std::size_t r = 0; r < runs.size(); ++r) {
      for (std::size_t f = 0; f < topic.metrics.size(); ++f) {
        const auto metric = runs[r].metrics.find(topic.metrics[f]);
        if (metric == runs[r].metrics.end()) continue;
        lines.push_back(runs.size() == 1
                            ? Line{metric->first, &metric->second, lines.size()}
                            : Line{runs[r].name + ": " + metric->first, &metric->second, r, f % 3});
      }
    }
    out += chart(topic.title, lines, rounds);
  }
  return R"(<div class="charts">)" + out + "</div>\n";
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

/// False for a parallel run, which records only the nodes that it has lost.
bool has_site_work(const History& run) {
  return std::ranges::any_of(run.sites,
                             [](const auto& site) { return !site.second.seconds.empty(); });
}

std::string lost_nodes(const History& run) {
  return run.sites.empty() || has_site_work(run) ? "" : dropout_list(run);
}

std::string site_rows(const History& run) {
  if (!has_site_work(run)) return "";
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

std::string confusion(const History& run) {
  if (run.summary.confusion.empty()) return "";
  return fmt::format(
      R"(<p class="note">{}. A row is a label, and a column is the class given.</p>{})",
      html(run.summary.confusion_of), confusion_table(run.summary));
}

/// Each class's Dice score in the last round.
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

std::string gradients(const History& run) {
  return run.summary.gradients.empty() ? ""
                                       : "<pre>" + lines_html(run.summary.gradients) + "</pre>";
}

/// A titled section with `part` of each run. Empty if no run has anything to show in it.
std::string each_run(std::string_view title, const Runs& runs,
                     std::string (*part)(const History&)) {
  std::string out;
  for (const History& run : runs) {
    const std::string own = part(run);
    if (!own.empty() && runs.size() > 1) out += "<h3><bdi>" + html(run.name) + "</bdi></h3>";
    out += own;
  }
  return section(title, out);
}

Rows heading(const Runs& runs) {
  Rows rows{{""}};
  for (const History& run : runs) rows[0].push_back(run.name);
  return rows;
}

Rows settings(const Runs& runs) {
  Rows rows = heading(runs);
  std::map<std::string, std::size_t> row_of;
  for (std::size_t r = 0; r < runs.size(); ++r) {
    for (const auto& [key, value] : runs[r].summary.settings) {
      const auto [entry, is_new] = row_of.try_emplace(key, rows.size());
      if (is_new) rows.emplace_back(runs.size() + 1)[0] = key;
      rows[entry->second][r + 1] = value;
    }
  }
  return rows;
}

}  // namespace

Rows overview(const Runs& runs) {
  Rows rows = heading(runs);
  const auto add = [&](const std::string& name,
                       const std::function<std::string(const History&)>& cell) {
    std::vector<std::string> row{name};
    for (const History& run : runs) row.push_back(cell(run));
    if (std::ranges::count(row, "") < std::ssize(runs)) rows.push_back(std::move(row));
  };
  add("state", [](const History& run) { return run.summary.state; });
  add("rounds", [](const History& run) { return std::to_string(run.rounds); });
  add("sites", [](const History& run) {
    return has_site_work(run) ? std::to_string(run.sites.size()) : "";
  });
  add("holdout_sites", [](const History& run) { return final_metric(run, "holdout_sites"); });
  for (const Topic& topic : topics) {
    for (const std::string& name : topic.metrics) {
      add(name, [&](const History& run) { return final_metric(run, name); });
    }
  }
  add("best_round", [](const History& run) { return final_metric(run, "best_round"); });
  add("traffic", [](const History& run) {
    double bytes = 0;
    for (const auto& [name, site] : run.sites) bytes += total(site.sent) + total(site.received);
    return has_site_work(run) ? size_text(bytes) : "";
  });
  return rows;
}

std::string report_page(const Runs& runs) {
  return html_page(runs.size() == 1 ? runs[0].name : fmt::format("{} runs compared", runs.size()),
                   table(overview(runs), "span", false) + section("Curves", curves(runs)) +
                       each_run("Sites", runs, site_rows) +
                       each_run("Lost nodes", runs, lost_nodes) +
                       each_run("Confusion matrix", runs, confusion) +
                       each_run("Dice for each class", runs, class_dice) +
                       each_run("Gradient report", runs, gradients) +
                       section("Settings", table(settings(runs), "code", true)));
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
