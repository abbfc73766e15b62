#include "runtime/data/summary_privacy.hpp"

#include <algorithm>
#include <set>

#include "runtime/data/holdout.hpp"

namespace weft::data {
namespace {

/// How many rows, or distinct groups, a site has.
struct Population {
  std::int64_t all = 0;
  std::int64_t training = 0;
};

Population count_population(const Raw& raw, const std::string& group,
                            const std::vector<bool>& held) {
  if (group.empty()) return {std::ssize(held), std::count(held.begin(), held.end(), false)};
  const std::vector<std::string> names = raw.groups(group, Reader::peer);
  std::set<std::string_view> all;
  std::set<std::string_view> training;
  for (std::size_t row = 0; row < names.size(); ++row) {
    all.insert(names[row]);
    if (!held[row]) training.insert(names[row]);
  }
  return {std::ssize(all), std::ssize(training)};
}

void withhold(Column& column, const Population& population, std::int64_t min_rows) {
  if (column.withheld == Withheld::ids && population.all >= min_rows) return;
  if (population.all < min_rows) {
    column = {.name = column.name, .withheld = Withheld::few_rows};
    return;
  }
  const Support& support = column.support;
  const auto is_rare = [&](const std::string& name) {
    return support.categories.at(name) < min_rows;
  };
  if (std::erase_if(column.categories, is_rare) > 0) column.withheld = Withheld::few_rows;
  if (column.count > 0 && support.numbers.value_or(population.training) < min_rows) {
    column.count = 0;
    column.mean = column.deviation = 0;
    column.withheld = Withheld::few_rows;
  }
  if (column.gaps && support.gaps < min_rows) {
    column.gaps = false;
    // Count the missing rows too, or comparing with another column's count would reveal them.
    if (column.count > 0) column.count += support.gap_rows;
  }
}

}  // namespace

Summary summarize_for_peer(const Raw& raw, const Recipe& recipe, const Holdout& holdout,
                           std::int64_t min_rows, const std::stop_token& stop) {
  if (min_rows <= 1) return raw.summarize(recipe, holdout, Reader::peer, stop);
  Summary summary = raw.summarize_without_ids(recipe, holdout, stop);
  if (recipe.kind == DataKind::text) {
    // A character's support is the number of rows that contain it, so a short text reports none.
    withhold(summary.label, {min_rows, min_rows}, min_rows);
    if (summary.label.withheld != Withheld::nothing) {
      summary.label.categories.emplace_back(rare_character);
    }
    return summary;
  }
  const std::vector<bool> held = held_out(holdout, raw, recipe, Reader::peer);
  const Population population = count_population(raw, holdout.group, held);
  for (Column& column : summary.features) withhold(column, population, min_rows);
  withhold(summary.label, population, min_rows);
  summary.skewed_holdout = is_skewed(holdout, held);
  return summary;
}

}  // namespace weft::data
