#pragma once

// The pictures of a report, as HTML and SVG. They fill any width, and their text keeps its size.

#include <string>
#include <string_view>
#include <vector>

#include "actors/job/folder/history.hpp"

namespace weft::job {

/// For an element's text, or a quoted attribute. All text from a user or a site goes through it.
std::string html(std::string_view text);
/// Such as "1.7 MB".
std::string size_text(double bytes);

struct Line {
  std::string label;
  const Curve* curve = nullptr;
  std::size_t colour = 0;
  std::size_t dash = 0;
};

/// Empty if no line has a finite value.
std::string chart(std::string_view title, const std::vector<Line>& lines, std::int64_t rounds);

/// One bar a round, or the greatest of several if there are many, with the dropouts marked.
/// `highest` fills the strip.
std::string strip(const Curve& curve, const std::vector<History::Dropout>& dropouts,
                  std::int64_t rounds, double highest, std::string (*label)(double));

std::string confusion_table(const Summary& summary);

}  // namespace weft::job
