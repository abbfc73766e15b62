#include "runtime/data/summary_privacy.hpp"

#include <algorithm>

#include "runtime/data/class_counts.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

/// How many rows, or distinct groups, a site has.
struct Population {
  std::int64_t all = 0;
  std::int64_t training = 0;
  std::optional<std::int64_t> smallest_fold;
};

Population count_population(const Raw& raw, const Recipe& recipe, const Holdout& holdout,
                            const std::vector<bool>& held) {
  std::vector<std::int64_t> groups;
  if (!holdout.group.empty()) groups = ranks_of(raw.groups(holdout.group, Reader::peer));
  const std::vector<std::int64_t> folds = folds_of(holdout, raw, recipe, Reader::peer);
  RowCounter all(groups);
  RowCounter training(groups);
  FoldCounter by_fold(folds, groups);
  for (std::size_t row = 0; row < held.size(); ++row) {
    all.add(row);
    by_fold.add(row);
    if (!held[row]) training.add(row);
  }
  return {all.people(), training.people(), by_fold.fewest()};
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
  const std::int64_t in_a_fold =
      support.numbers_in_a_fold.value_or(population.smallest_fold.value_or(min_rows));
  if (column.count > 0 &&
      std::min(support.numbers.value_or(population.training), in_a_fold) < min_rows) {
    column.count = 0;
    column.mean = column.deviation = 0;
    column.is_date = false;
    column.withheld = Withheld::few_rows;
  }
  if (column.gaps && std::min(support.gaps, support.gaps_in_a_fold.value_or(min_rows)) < min_rows) {
    column.gaps = support.gaps >= min_rows;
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
  const Population population = count_population(raw, recipe, holdout, held);
  for (Column& column : summary.features) withhold(column, population, min_rows);
  for (Column* label : summary.labels()) {
    withhold(*label, population, min_rows);
    withhold_class_counts(*label, holdout, min_rows);
  }
  summary.skewed_holdout = is_skewed(holdout, held);
  return summary;
}

}  // namespace weft::data
