// What a table's columns hold: the statistics of numbers, and the values of categories.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/data/identifiers.hpp"
#include "runtime/data/quantities.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

class Summarizer {
 public:
  Summarizer(const TableView& view, const std::vector<bool>& held, const std::string& group)
      : view_(view), held_(held), groups_(group_numbers(view.grid(), group, view.reader())) {}

  Column feature(std::size_t column, bool withholds_ids) const {
    const bool is_declared = view_.is_among(column, view_.recipe().categories);
    if (withholds_ids && holds_ids(column, is_declared || !view_.has_digits(column))) {
      return {.name = view_.name(column), .withheld = Withheld::ids};
    }
    if (is_declared) return with_flags(categories(column), column);
    view_.check_rename(column);
    if (view_.has_digits(column)) {
      constexpr std::string_view advice =
          "; mend it, list it in missing, or list the column in categories or ignore";
      return with_flags(numbers(column, advice), column);
    }
    check_words(column);
    return with_flags(categories(column), column);
  }

  Column label(std::size_t column, bool withholds_ids) const {
    for (std::size_t row = 0; row < view_.rows(); ++row) view_.require_value(row, column, "label");
    if (view_.recipe().task == Task::regression) {
      view_.check_rename(column);
      return with_flags(numbers(column, {}), column);
    }
    // A label with up to four classes is not a list of people, even if it is called "name".
    if (withholds_ids && values(column).size() > 4 && holds_ids(column, true)) {
      view_.fail(fmt::format(
          "the label {} looks like names or ids, which stay at the site unless its owner sets "
          "min_rows = 1",
          quote(view_.name(column))));
    }
    return with_flags(categories(column), column);
  }

 private:
  /// Counts the rows that have each value. Stops once there are more than `max_categories` values.
  ValueCounts values(std::size_t column) const {
    ValueCounts counts;
    for (std::size_t row = 0; row < view_.rows() && counts.size() <= max_categories; ++row) {
      const std::string_view text = view_.cell(row, column);
      if (!text.empty()) ++counts[category_of(text)];
    }
    return counts;
  }

  bool holds_ids(std::size_t column, bool as_categories) const {
    const std::string name = view_.name(column);
    const ValueCounts counts = values(column);
    if (is_named_as_ids(name, counts)) return true;
    // Dates and quantities get an error that says what to do.
    return as_categories && quantity_among(counts).empty() && looks_like_ids(name, counts);
  }

  /// Throws if the column holds quantities, prices or dates. As categories, "62 kg" and "63 kg"
  /// would have nothing in common.
  void check_words(std::size_t column) const {
    const std::string_view kind = quantity_among(values(column));
    if (kind.empty()) return;
    std::size_t row = 0;
    while (quantity_of(view_.cell(row, column)).empty()) ++row;
    const std::string example =
        view_.reader() == Reader::owner
            ? fmt::format(", such as {} on line {}", quote(view_.grid().at(row, column)),
                          view_.grid().lines[row])
            : "";
    view_.fail(fmt::format(
        "column {} holds {}{}; write plain numbers, or list the column in categories or ignore",
        quote(view_.name(column)), kind, example));
  }

  Column numbers(std::size_t column, std::string_view advice) const {
    Column known{.name = view_.name(column)};
    RowCounter present(groups_);
    RowCounter absent(groups_);
    double squares = 0;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      if (view_.cell(row, column).empty()) {
        if (!held_[row]) absent.add(row);
        continue;
      }
      const double value = view_.number(row, column, advice);
      if (held_[row]) continue;
      present.add(row);
      const double step = value - known.mean;
      known.mean += step / static_cast<double>(++known.count);
      squares += step * (value - known.mean);
    }
    if (known.count > 0) known.deviation = std::sqrt(squares / static_cast<double>(known.count));
    known.gaps = absent.rows() > 0;
    known.support = {
        .numbers = present.people(), .gaps = absent.people(), .gap_rows = absent.rows()};
    return known;
  }

  Column categories(std::size_t column) const {
    std::map<std::string, RowCounter> seen;
    RowCounter absent(groups_);
    std::size_t count = 0;
    for (std::size_t row = 0; row < view_.rows() && seen.size() <= max_categories; ++row) {
      const std::string_view text = view_.cell(row, column);
      if (text.empty()) {
        absent.add(row);
        continue;
      }
      if (text.size() > max_category_bytes) {
        view_.fail(row, column,
                   fmt::format("is over {} bytes, too long for a category", max_category_bytes));
      }
      seen.try_emplace(category_of(text), groups_).first->second.add(row);
      ++count;
    }
    if (are_too_many_categories(seen.size(), count)) {
      if (view_.grid().is_folder) {
        view_.fail("there are too many folders for classes, as if each were a person's");
      }
      view_.fail(fmt::format(
          "column {} has too many different values for categories, as ids and free text do; list "
          "it in ignore, or make it the job's text with a tokenizer",
          quote(view_.name(column))));
    }
    Column known{.name = view_.name(column), .gaps = count == 0};
    known.support.gaps = absent.people();
    for (const auto& [category, tally] : seen) {
      known.categories.push_back(category);
      known.support.categories.emplace(category, tally.people());
    }
    return known;
  }

  Column with_flags(Column known, std::size_t column) const {
    std::size_t empty = 0;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      if (view_.cell(row, column).empty()) ++empty;
    }
    known.empty_at_a_site = 2 * empty > view_.rows();
    known.varies_by_site = view_.is_among(column, view_.recipe().varies_by_site);
    return known;
  }

  const TableView& view_;
  const std::vector<bool>& held_;
  std::vector<std::int64_t> groups_;
};

}  // namespace

Summary summarize_table(const TableView& view, const std::vector<bool>& held,
                        const std::string& group, bool withholds_ids) {
  if (view.recipe().predicts_next_token()) {
    view.features(group);  // Checks that the column is there.
    return {};
  }
  const std::size_t label = view.column(view.recipe().label);
  view.check_names();
  const Summarizer summarizer(view, held, group);
  Summary summary;
  if (view.grid().names.empty()) summary.positions = static_cast<std::int64_t>(view.grid().width);
  for (const std::size_t column : view.features(group)) {
    if (view.recipe().text.tokenizer) continue;  // A text has no statistics.
    summary.features.push_back(summarizer.feature(column, withholds_ids));
  }
  summary.label = summarizer.label(label, withholds_ids);
  return summary;
}

Column summarize_labels(const Grid& grid, std::size_t column, const Recipe& recipe,
                        const std::vector<bool>& held, Reader reader, const std::string& group) {
  const TableView view(grid, recipe, reader);
  view.check_names();
  return Summarizer(view, held, group).label(column, false);
}

}  // namespace weft::data
