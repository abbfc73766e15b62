#include "actors/job/report/drawing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

constexpr std::size_t colours = 8;

/// A chart axis that covers [least, most] in about four steps, with ticks at multiples of 1, 2 or 5
/// times a power of ten.
struct Axis {
  Axis(double least, double most) {
    const double span = std::max({most - least, std::abs(most) * 1e-3, 1e-9});
    const double unit = std::pow(10, std::floor(std::log10(span / 4)));
    for (const double times : {10, 5, 2, 1}) {
      if (span / (unit * times) <= 5) step = unit * times;
    }
    low = std::floor(least / step) * step;
    steps = std::max(1, static_cast<int>(std::ceil((most - low) / step)));
  }

  double tick(int index) const {
    const double value = low + index * step;
    return std::abs(value) < step / 2 ? 0 : value;
  }
  double percent_down(double value) const { return 100 * (1 - (value - low) / (steps * step)); }

  double step = 1;
  double low = 0;
  int steps = 1;
};

/// Excludes NaN and huge values, so that the difference of any two drawn values is finite.
bool can_draw(double value) {
  return std::abs(value) < 1e300;
}

double percent_across(std::int64_t round, std::int64_t rounds) {
  return rounds == 1 ? 50 : 100 * static_cast<double>(round - 1) / static_cast<double>(rounds - 1);
}

std::string grid(const Axis& axis, std::int64_t rounds) {
  std::string svg;
  for (int i = 0; i <= axis.steps; ++i) {
    const double value = axis.tick(i);
    svg += fmt::format(R"(<line x2="100%" y1="{0:.1f}%" y2="{0:.1f}%"/>)"
                       R"(<text x="-6" y="{0:.1f}%" dy="4" text-anchor="end">{1:.5g}</text>)",
                       axis.percent_down(value), value);
  }
  const auto step =
      std::max<std::int64_t>(1, std::llround(Axis(0, static_cast<double>(rounds)).step));
  for (std::int64_t round = 0; round <= rounds; round += step) {
    if (round == 0 && step == 1) continue;
    const std::int64_t shown = std::max<std::int64_t>(round, 1);
    svg += fmt::format(R"(<text x="{:.1f}%" y="100%" dy="18" text-anchor="middle">{}</text>)",
                       percent_across(shown, rounds), shown);
  }
  return svg;
}

std::string plot(const Line& line, const Axis& axis, std::int64_t rounds) {
  constexpr std::int64_t most_dots = 40;
  std::string path;
  std::string dots;
  char move = 'M';
  for (const auto& [round, value] : *line.curve) {
    if (!can_draw(value)) {
      move = 'M';
      continue;
    }
    const double x = percent_across(round, rounds);
    const double y = axis.percent_down(value);
    path += fmt::format("{}{:.2f} {:.2f}", std::exchange(move, 'L'), x, y);
    if (rounds > most_dots && line.curve->size() > 1) continue;
    dots += fmt::format(
        R"(<circle cx="{:.2f}%" cy="{:.2f}%" r="3"><title>{}, round {}: {:.5g}</title></circle>)",
        x, y, html(line.label), round, value);
  }
  return fmt::format(R"(<g class="c{} d{}"><svg viewBox="0 0 100 100" preserveAspectRatio="none">)"
                     R"(<path d="{}"/></svg>{}</g>)",
                     line.colour % colours, line.dash, path, dots);
}

std::string legend_item(const std::string& style, const std::string& label) {
  return fmt::format(R"(<li><svg class="{}"><path d="M0 5H26"/></svg>{}</li>)", style,
                     name_html(label));
}

std::string style_of(const Series& series) {
  return fmt::format("c{}{}{}", series.colour % colours, series.is_main ? " main" : "",
                     series.is_minor ? " minor" : "");
}

/// A share as a percentage of the chart. A damaged file cannot put a point outside it.
double percent_of(double share) {
  return share > 0 ? 100 * std::min(share, 1.0) : 0;
}

std::string plot(const Series& series) {
  std::string path;
  std::string dots;
  for (std::size_t i = 0; i < series.points.size(); ++i) {
    const double x = percent_of(series.points[i].x);
    const double y = 100 - percent_of(series.points[i].y);
    path += fmt::format("{}{:.1f} {:.1f}", i == 0 ? 'M' : 'L', x, y);
    if (i >= series.intervals.size()) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}%" cy="{:.1f}%" r="3"/>)", x, y);
    if (const std::optional<Interval>& interval = series.intervals[i]) {
      dots += fmt::format(
          R"(<line class="range" x1="{0:.1f}%" x2="{0:.1f}%" y1="{1:.1f}%" y2="{2:.1f}%"/>)", x,
          100 - percent_of(interval->low), 100 - percent_of(interval->high));
    }
  }
  return fmt::format(R"(<g class="{}"><svg viewBox="0 0 100 100" preserveAspectRatio="none">)"
                     R"(<path d="{}"/></svg>{}</g>)",
                     style_of(series), path, dots);
}

/// The dot and the line of an estimate, over the ticks of the axis.
std::string interval_marks(const std::optional<Estimate>& estimate, const Axis& axis) {
  std::string svg;
  for (int i = 0; i <= axis.steps; ++i) {
    svg += fmt::format(R"(<line x1="{0:.1f}%" x2="{0:.1f}%" y2="100%"/>)", 100.0 * i / axis.steps);
  }
  if (!estimate || !can_draw(estimate->value)) return svg;
  const auto across = [&](double value) { return percent_of(1 - axis.percent_down(value) / 100); };
  if (const std::optional<Interval>& interval = estimate->interval) {
    svg += fmt::format(R"(<line class="range" x1="{:.1f}%" x2="{:.1f}%" y1="50%" y2="50%"/>)",
                       across(interval->low), across(interval->high));
  }
  return svg + fmt::format(R"(<circle cx="{:.1f}%" cy="50%" r="4"/>)", across(estimate->value));
}

}  // namespace

std::string title_html(std::string_view metric) {
  std::string title = html(metric_title(metric));
  if (!title.empty()) title[0] = static_cast<char>(std::toupper(title[0]));
  return title;
}

std::string size_text(double bytes) {
  constexpr std::array units{"B", "kB", "MB", "GB", "TB"};
  std::size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < units.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, units[unit]);
}

std::string chart(std::string_view title, const std::vector<Line>& lines, std::int64_t rounds,
                  std::int64_t best_round) {
  std::vector<double> values;
  std::vector<Line> drawn;
  for (const Line& line : lines) {
    const std::size_t before = values.size();
    for (const auto& [round, value] : *line.curve) {
      if (can_draw(value)) values.push_back(value);
    }
    if (values.size() > before) drawn.push_back(line);
  }
  if (drawn.empty()) return "";

  const Axis axis(std::ranges::min(values), std::ranges::max(values));
  std::string svg = grid(axis, rounds);
  if (best_round > 0 && best_round <= rounds) {
    svg += fmt::format(R"(<line class="best" x1="{0:.1f}%" x2="{0:.1f}%" y2="100%"/>)"
                       R"(<text x="{0:.1f}%" y="-3" text-anchor="middle">best</text>)",
                       percent_across(best_round, rounds));
  }
  std::string legend;
  for (const Line& line : drawn) {
    svg += plot(line, axis, rounds);
    legend += legend_item(fmt::format("c{} d{}", line.colour % colours, line.dash), line.label);
  }
  return fmt::format(R"(<figure><figcaption>{0}, by round</figcaption><div class="plot">)"
                     R"(<svg role="img" aria-label="{0}, by round">{1}</svg></div>)"
                     R"(<ul class="legend">{2}</ul></figure>)"
                     "\n",
                     title, svg, legend);
}

std::string unit_chart(const UnitAxes& axes, const std::vector<Series>& all) {
  std::string curves;
  std::string legend;
  for (const Series& series : all) {
    if (series.points.empty()) continue;
    curves.insert(0, plot(series));  // So that the first is drawn on top.
    legend += legend_item(style_of(series), series.label);
  }
  if (curves.empty()) return "";
  std::string svg = axes.has_diagonal ? R"(<line class="best" y1="100%" x2="100%"/>)" : "";
  for (int percent = 0; percent <= 100; percent += 25) {
    svg +=
        fmt::format(R"(<line x2="100%" y1="{1}%" y2="{1}%"/><line x1="{0}%" x2="{0}%" y2="100%"/>)"
                    R"(<text x="-6" y="{1}%" dy="4" text-anchor="end">{2}</text>)"
                    R"(<text x="{0}%" y="100%" dy="18" text-anchor="middle">{2}</text>)",
                    percent, 100 - percent, percent / 100.0);
  }
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><div class="plot"><span class="y">{2}</span>)"
      R"(<svg role="img" aria-label="{0}">{3}</svg><span class="x">{1}</span></div>)"
      R"(<ul class="legend">{4}</ul></figure>)"
      "\n",
      axes.title, axes.x, axes.y, svg + curves, legend);
}

std::string interval_chart(std::string_view title, const std::vector<IntervalGroup>& groups) {
  std::vector<double> values;
  for (const IntervalGroup& group : groups) {
    for (const IntervalGroup::Row& row : group.rows) {
      if (!row.estimate) continue;
      const Interval range = row.estimate->interval.value_or(Interval{NAN, NAN});
      std::ranges::copy_if(std::array{row.estimate->value, range.low, range.high},
                           std::back_inserter(values), can_draw);
    }
  }
  if (values.empty()) return "";
  const Axis axis(std::ranges::min(values), std::ranges::max(values));
  std::string out;
  for (const IntervalGroup& group : groups) {
    out += R"(<div class="group">)" + group.heading + "</div>\n";
    for (const auto& [label, colour, estimate, text] : group.rows) {
      out += fmt::format(R"(<span>{}</span><svg class="c{}">{}</svg><span>{}</span>)"
                         "\n",
                         html(label), colour % colours, interval_marks(estimate, axis), html(text));
    }
  }
  std::string ticks;
  for (int i = 0; i <= axis.steps; ++i) {
    ticks += fmt::format(R"(<text x="{:.1f}%" y="14" text-anchor="middle">{:.5g}</text>)",
                         100.0 * i / axis.steps, axis.tick(i));
  }
  return fmt::format(R"(<figure><figcaption>{}</figcaption><div class="forest">{})"
                     "<span></span><svg>{}</svg></div></figure>\n",
                     title, out, ticks);
}

std::string strip(const Curve& curve, const std::vector<History::Dropout>& dropouts,
                  std::int64_t rounds, double highest, std::string (*label)(double)) {
  constexpr std::int64_t most_bars = 100;
  const std::int64_t each = (rounds + most_bars - 1) / most_bars;
  std::map<std::int64_t, std::pair<std::int64_t, double>> bars;
  for (const auto& point : curve) {
    auto& bar = bars.try_emplace((point.first - 1) / each, point).first->second;
    if (point.second > bar.second) bar = point;
  }
  std::map<std::int64_t, const History::Dropout*> marks;
  for (const auto& dropout : dropouts) marks.emplace((dropout.round - 1) / each, &dropout);

  std::string svg;
  const auto add = [&](std::int64_t at, double height, const char* kind, const std::string& title) {
    svg += fmt::format(
        R"(<rect{} x="{}.1" y="{:.3f}" width=".8" height="{:.3f}"><title>{}</title></rect>)", kind,
        at, 1 - height, height, html(title));
  };
  for (const auto& [at, bar] : bars) {
    add(at, highest > 0 ? std::clamp(bar.second / highest, 0.0, 1.0) : 0, "",
        fmt::format("round {}: {}", bar.first, label(bar.second)));
  }
  for (const auto& [at, dropout] : marks) {
    add(at, 1, R"( class="out")", fmt::format("round {}: {}", dropout->round, dropout->cause));
  }
  return fmt::format(R"(<svg class="strip" viewBox="0 0 {} 1" preserveAspectRatio="none">{}</svg>)",
                     (rounds + each - 1) / each, svg);
}

std::string confusion_table(const std::vector<std::vector<std::int64_t>>& confusion,
                            const std::vector<std::string>& classes) {
  const auto name = [&](std::size_t i) {
    if (i >= classes.size()) return std::to_string(i);
    return name_html(classes[i]);
  };
  std::string head;
  std::string body;
  for (std::size_t label = 0; label < confusion.size(); ++label) {
    const std::vector<std::int64_t>& row = confusion[label];
    const double total = std::max(1.0, std::accumulate(row.begin(), row.end(), 0.0));
    head += R"(<th scope="col">)" + name(label) + "</th>";
    body += R"(<tr><th scope="row">)" + name(label) + "</th>";
    for (std::size_t given = 0; given < row.size(); ++given) {
      body += row[given] <= 0
                  ? "<td></td>"
                  : fmt::format(R"(<td class="{}" style="--share:{:.2f}">{}</td>)",
                                given == label ? "right" : "wrong",
                                std::sqrt(static_cast<double>(row[given]) / total), row[given]);
    }
    body += "</tr>\n";
  }
  return fmt::format(
      R"(<div class="wide"><table class="confusion"><tr><td></td>{}</tr>{}</table></div>)", head,
      body);
}

}  // namespace weft::job
