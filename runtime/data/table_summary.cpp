// What a table's columns hold: the statistics of numbers, and the values of categories.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/data/identifiers.hpp"
#include "runtime/data/quantities.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"

namespace weft::data {
namespace {

class Summarizer {
 public:
  Summarizer(const TableView& view, const std::vector<bool>& held, const std::string& group,
             std::vector<std::int64_t> folds = {})
      : view_(view),
        held_(held),
        groups_(group_numbers(view.grid(), group, view.reader())),
        folds_(std::move(folds)) {}

  Column feature(std::size_t column, bool withholds_ids) const {
    const bool is_declared = view_.is_among(column, view_.recipe().categories);
    const bool has_dates = view_.holds_dates(column);
    if (withholds_ids &&
        holds_ids(column, is_declared || !(has_dates || view_.has_digits(column)))) {
      return {.name = view_.name(column), .withheld = Withheld::ids};
    }
    if (is_declared) return with_flags(categories(column), column);
    view_.check_rename(column);
    if (has_dates) {
      Column known = numbers(column, [&](std::size_t row) { return view_.date(row, column); });
      known.is_date = known.count > 0;
      return with_flags(std::move(known), column);
    }
    if (view_.has_digits(column)) {
      constexpr std::string_view advice =
          "; mend it, list it in missing, or list the column in categories or ignore";
      const auto read = [&](std::size_t row) { return view_.number(row, column, advice); };
      return with_flags(numbers(column, read), column);
    }
    check_words(column);
    return with_flags(categories(column), column);
  }

  /// Sets the summary's `label` and `more_labels`.
  void add_labels(Summary& summary, const std::vector<std::size_t>& columns,
                  bool withholds_ids) const {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      Column& known = i == 0 ? summary.label : summary.more_labels.emplace_back();
      known = with_flags(label(columns[i], i, withholds_ids), columns[i]);
    }
  }

 private:
  /// `position` is the column's place among the labels.
  Column label(std::size_t column, std::size_t position, bool withholds_ids) const {
    for (std::size_t row = 0; row < view_.rows(); ++row) view_.require_value(row, column, "label");
    if (const Task task = view_.recipe().task; is_numeric_label(task, position)) {
      view_.check_rename(column);
      return numbers(column, [&](std::size_t row) {
        return task == Task::survival ? view_.duration(row, column) : view_.number(row, column);
      });
    }
    if (view_.recipe().task == Task::survival && values(column).size() > 4) {
      view_.fail(
          fmt::format("the event {} has many values, and needs two; the labels are the time, and "
                      "then the event",
                      quote(view_.name(column))));
    }
    // A label with up to four classes is not a list of people, even if it is called "name".
    if (withholds_ids && values(column).size() > 4 && holds_ids(column, true)) {
      view_.fail(fmt::format(
          "the label {} looks like names or ids, which stay at the site unless its owner sets "
          "min_rows = 1",
          quote(view_.name(column))));
    }
    Column known = categories(column);
    if (view_.recipe().counts_classes) count_classes(column, known);
    return known;
  }

  void count_classes(std::size_t column, Column& known) const {
    std::map<std::string, RowCounter> training;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      const std::string name = category_of(view_.cell(row, column));
      ++known.support.all_class_rows[name];
      if (!held_[row]) training.try_emplace(name, groups_).first->second.add(row);
    }
    for (const auto& [name, tally] : training) {
      known.class_rows[name] = tally.rows();
      known.support.classes_in_training[name] = tally.people();
    }
  }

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
    view_.fail(
        fmt::format("column {} holds {}{}; write {}, or list the column in categories or ignore",
                    quote(view_.name(column)), kind, example,
                    kind == "dates" ? "them as 2024-01-31" : "plain numbers"));
  }

  /// `read` gives the value of a row whose cell is not empty.
  Column numbers(std::size_t column, const std::function<double(std::size_t)>& read) const {
    Column known{.name = view_.name(column)};
    RowCounter present(groups_);
    RowCounter absent(groups_);
    FoldCounter present_in_folds(folds_, groups_);
    FoldCounter absent_in_folds(folds_, groups_);
    double squares = 0;
    for (std::size_t row = 0; row < view_.rows(); ++row) {
      if (view_.cell(row, column).empty()) {
        absent_in_folds.add(row);
        if (!held_[row]) absent.add(row);
        continue;
      }
      const double value = read(row);
      present_in_folds.add(row);
      if (held_[row]) continue;
      present.add(row);
      const double step = value - known.mean;
      known.mean += step / static_cast<double>(++known.count);
      squares += step * (value - known.mean);
    }
    if (known.count > 0) known.deviation = std::sqrt(squares / static_cast<double>(known.count));
    known.gaps = absent.rows() > 0;
    known.support = {.numbers = present.people(),
                     .gaps = absent.people(),
                     .gap_rows = absent.rows(),
                     .numbers_in_a_fold = present_in_folds.fewest(),
                     .gaps_in_a_fold = absent_in_folds.fewest()};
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
  std::vector<std::int64_t> folds_;
};

}  // namespace

Summary summarize_table(const TableView& view, const std::vector<bool>& held,
                        const std::string& group, bool withholds_ids,
                        const std::vector<std::int64_t>& folds) {
  if (view.recipe().predicts_next_token()) {
    view.features(group);  // Checks that the column is there.
    return {};
  }
  const std::vector<std::size_t> labels = view.labels();
  view.check_names();
  const Summarizer summarizer(view, held, group, folds);
  Summary summary;
  if (view.grid().names.empty()) summary.positions = static_cast<std::int64_t>(view.grid().width);
  for (const std::size_t column : view.features(group)) {
    if (view.recipe().text.tokenizer) continue;  // A text has no statistics.
    summary.features.push_back(summarizer.feature(column, withholds_ids));
  }
  summarizer.add_labels(summary, labels, withholds_ids);
  return summary;
}

Summary summarize_labels(const Grid& grid, const std::vector<std::size_t>& columns,
                         const Recipe& recipe, const std::vector<bool>& held, Reader reader,
                         const std::string& group) {
  const TableView view(grid, recipe, reader);
  view.check_names();
  Summary summary;
  Summarizer(view, held, group).add_labels(summary, columns, false);
  return summary;
}

}  // namespace weft::data
