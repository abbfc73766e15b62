#pragma once

// Made-up tables, and the survey of sites that hold them.

#include <fmt/core.h>

#include <functional>
#include <map>
#include <string>
#include <vector>
#include <weft/preparation.hpp>

#include "runtime/data/summary_privacy.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/tensors.hpp"

namespace weft::test {

using Names = std::vector<std::string>;
/// The cell of a row, by its number.
using Cell = std::function<std::string(int)>;

inline Cell cycling(Names values) {
  return [values = std::move(values)](int row) { return values[row % values.size()]; };
}

/// From `first` to `first + 49 * step`, in no order.
inline Cell spread(double first, double step) {
  return [=](int row) { return fmt::format("{:.4f}", first + row * 37 % 50 * step); };
}

/// A table with a column `x` of numbers that all differ, one more column, and the label `y`.
inline std::string table_with(const std::string& name, const Cell& cell, int rows = 60) {
  std::string text = "x," + name + ",y\n";
  for (int row = 0; row < rows; ++row) {
    text += fmt::format("{}.5,{},{}\n", row, cell(row), row % 2 == 0 ? "no" : "yes");
  }
  return text;
}

struct SiteTables : FreshThread {
  RawData table(const std::string& bytes, const FileFormat& format = {}) const {
    return RawData::load(DataKind::table, scratch.write("t.csv", bytes), format);
  }

  /// What a site sends.
  std::string sent(const std::string& bytes) const {
    const RawData rows = RawData::load(recipe.kind, scratch.write("t.csv", bytes));
    return data::to_json(data::summarize_for_peer(rows.raw(), recipe, holdout, min_rows, {}));
  }

  Preparation surveyed(const std::map<std::string, std::string>& sites) const {
    std::map<std::string, data::Summary> summaries;
    for (const auto& [site, bytes] : sites) summaries[site] = data::read_summary(sent(bytes));
    return data::read_preparation(data::to_json(data::pool(recipe, summaries)));
  }

  /// The warnings since the last call.
  std::string logged() {
    const Names all = warnings();
    std::string text;
    for (; read < all.size(); ++read) text += all[read] + '\n';
    return text;
  }

  Scratch scratch;
  Recipe recipe{.label = "y"};
  Holdout holdout;
  std::int64_t min_rows = 5;
  std::size_t read = 0;
};

}  // namespace weft::test
