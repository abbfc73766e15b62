#include "runtime/data/summary_privacy.hpp"

#include <algorithm>
#include <set>

#include "runtime/data/holdout.hpp"

namespace weft::data {
namespace {

/// How many rows, or distinct groups, a site has.
struct People {
  std::int64_t all = 0;
  std::int64_t training = 0;
};

People count_people(const Raw& raw, const std::string& group, const std::vector<bool>& held) {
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

void withhold(Column& column, const People& people, std::int64_t min_rows) {
  if (column.withheld == Withheld::ids && people.all >= min_rows) return;
  if (people.all < min_rows) {
    column = {.name = column.name, .withheld = Withheld::few_rows};
    return;
  }
  const Support& support = column.support;
  const auto is_rare = [&](const std::string& name) {
    return support.categories.at(name) < min_rows;
  };
  if (std::erase_if(column.categories, is_rare) > 0) column.withheld = Withheld::few_rows;
  if (column.count > 0 && support.numbers.value_or(people.training) < min_rows) {
    column.count = 0;
    column.mean = column.deviation = 0;
    column.withheld = Withheld::few_rows;
  }
  if (column.gaps && support.gaps < min_rows) {
    column.gaps = false;
    // Or the count would tell, beside that of another column.
    if (column.count > 0) column.count += support.gap_rows;
  }
}

}  // namespace

Summary summarize_for_peer(const Raw& raw, const Recipe& recipe, const Holdout& holdout,
                           std::int64_t min_rows, const std::stop_token& stop) {
  if (min_rows <= 1) return raw.summarize(recipe, holdout, Reader::peer, stop);
  Summary summary = raw.summarize_without_ids(recipe, holdout, stop);
  if (recipe.kind == DataKind::text) {
    // Each character is counted by rows, so a short text reports none.
    withhold(summary.label, {min_rows, min_rows}, min_rows);
    if (summary.label.withheld != Withheld::nothing) {
      summary.label.categories.emplace_back(rare_character);
    }
    return summary;
  }
  const std::vector<bool> held = held_out(holdout, raw, recipe, Reader::peer);
  const People people = count_people(raw, holdout.group, held);
  for (Column& column : summary.features) withhold(column, people, min_rows);
  withhold(summary.label, people, min_rows);
  summary.skewed_holdout = is_skewed(holdout, held);
  return summary;
}

}  // namespace weft::data
