#pragma once

// The charts and tables of a report, as HTML and SVG. They fill any width, and their text keeps its
// size.

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/evaluation.hpp>

#include "actors/job/folder/history.hpp"
#include "actors/job/report/html.hpp"

namespace weft::job {

/// A metric's name for people, such as "Accuracy" or "PR AUC".
std::string title_html(std::string_view metric);
/// Formats a size, such as "1.7 MB".
std::string size_text(double bytes);

/// One curve of a chart, with its legend label and its style.
struct Line {
  std::string label;
  const Curve* curve = nullptr;
  std::size_t colour = 0;
  std::size_t dash = 0;
};

/// A line chart by round, with a mark at `best_round` unless that is 0. Empty if no line has a
/// finite value.
std::string chart(std::string_view title, const std::vector<Line>& lines, std::int64_t rounds,
                  std::int64_t best_round);

/// A curve whose points lie in the unit square.
struct Series {
  std::string label;
  std::size_t colour = 0;
  bool is_main = false;   ///< Drawn thick, and over the others.
  bool is_minor = false;  ///< Drawn thin.
  std::vector<CurvePoint> points;
  /// If there is one for each point, the points are drawn as dots, with these intervals of y.
  std::vector<std::optional<Interval>> intervals;
};

struct UnitAxes {
  std::string title;
  std::string x;
  std::string y;
  bool has_diagonal = false;
};

/// Empty if no series has a point.
std::string unit_chart(const UnitAxes& axes, const std::vector<Series>& all);

/// Estimates that are drawn together under one heading, which is HTML.
struct IntervalGroup {
  struct Row {
    std::string label;
    std::size_t colour = 0;
    std::optional<Estimate> estimate;
    std::string text;  ///< The estimate in figures.
  };

  std::string heading;
  std::vector<Row> rows;
};

/// A forest plot: each estimate as a dot, and its interval as a line, all on one axis. Empty if
/// there is no estimate.
std::string interval_chart(std::string_view title, const std::vector<IntervalGroup>& groups);

/// A small bar chart with one bar for each round, and the dropouts marked. With many rounds, a bar
/// shows the greatest value of several. A value of `highest` gives a bar of full height.
std::string strip(const Curve& curve, const std::vector<History::Dropout>& dropouts,
                  std::int64_t rounds, double highest, std::string (*label)(double));

/// `classes` are the names, if there are any.
std::string confusion_table(const std::vector<std::vector<std::int64_t>>& confusion,
                            const std::vector<std::string>& classes);

}  // namespace weft::job
