#pragma once

// The charts and tables of a report, as HTML and SVG. They fill any width, and their text keeps its
// size.

#include <string>
#include <string_view>
#include <vector>

#include "actors/job/folder/history.hpp"
#include "actors/job/report/html.hpp"

namespace weft::job {

/// Formats a size, such as "1.7 MB".
std::string size_text(double bytes);

/// One curve of a chart, with its legend label and its style.
struct Line {
  std::string label;
  const Curve* curve = nullptr;
  std::size_t colour = 0;
  std::size_t dash = 0;
};

/// A line chart by round. Empty if no line has a finite value.
std::string chart(std::string_view title, const std::vector<Line>& lines, std::int64_t rounds);

/// A small bar chart with one bar for each round, and the dropouts marked. With many rounds, a bar
/// shows the greatest value of several. A value of `highest` gives a bar of full height.
std::string strip(const Curve& curve, const std::vector<History::Dropout>& dropouts,
                  std::int64_t rounds, double highest, std::string (*label)(double));

std::string confusion_table(const Summary& summary);

}  // namespace weft::job
