#pragma once

// A table as a recipe interprets it: which columns the recipe names, and what each cell means.
// Every error about a table's contents is built here, so that none reveals a cell to a peer.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/csv.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// Normalises a cell to a category name. Drops a final ".0", since pandas writes 1.0 for 1 in a
/// column with missing values.
std::string category_of(std::string_view cell);

/// Maps a cell to the index of its category, ignoring case if that is unambiguous. The categories
/// must outlive this object.
class Numbering {
 public:
  explicit Numbering(const std::vector<std::string>& categories);

  std::optional<std::size_t> operator()(std::string_view cell) const;

 private:
  std::map<std::string_view, std::size_t> exact_;
  std::map<std::string, std::optional<std::size_t>> any_case_;
};

/// Reads a grid's cells according to a recipe. The grid and the recipe must outlive the view.
class TableView {
 public:
  TableView(const Grid& grid, const Recipe& recipe, Reader reader);

  const Grid& grid() const { return grid_; }
  const Recipe& recipe() const { return recipe_; }
  Reader reader() const { return reader_; }
  std::size_t rows() const { return grid_.rows(); }

  /// The column's name from the header, or else its position, such as "#3".
  std::string name(std::size_t column) const;
  std::optional<std::size_t> find(const std::string& name) const;
  /// Like find, but throws if there is no such column.
  std::size_t column(const std::string& name) const;
  /// The recipe's label columns, in its order. Throws if one is missing or is listed twice.
  std::vector<std::size_t> labels() const;
  bool is_among(std::size_t column, const std::vector<std::string>& names) const;
  /// The feature columns, in the recipe's order if it lists them. Otherwise they are sorted by
  /// name, so that a file with a header may order its columns freely. `group` is the holdout's
  /// group column.
  std::vector<std::size_t> features(const std::string& group) const;
  /// Throws if the recipe names a column that is not there.
  void check_names() const;

  /// The cell's text after renaming. Empty if the value is missing.
  std::string_view cell(std::size_t row, std::size_t column) const;
  std::optional<double> read(std::string_view cell) const;
  /// Throws, with `advice`, unless the cell is a number.
  double number(std::size_t row, std::size_t column, std::string_view advice = {}) const;
  /// Throws unless the cell is an ISO 8601 date. Returns its days, as read_date does.
  double date(std::size_t row, std::size_t column) const;
  /// The cell as a date or as a number, whichever the column was in training.
  double value(std::size_t row, std::size_t column, const Column& known) const;
  /// Throws unless the cell is a time of survival: a number that is not negative.
  double duration(std::size_t row, std::size_t column) const;
  float standardized(std::size_t row, std::size_t column, const Column& known) const;
  void require_value(std::size_t row, std::size_t column, std::string_view role) const;
  /// Whether any cell of the column looks like a number, a price or a date.
  bool has_digits(std::size_t column) const;
  /// Whether a feature is read as dates: most of its values have their form, and the recipe does
  /// not list it in `categories`.
  bool holds_dates(std::size_t column) const;
  /// Throws if the column holds numbers, and the `rename` for all columns changes one of its cells.
  void check_rename(std::size_t column) const;

  std::string where(std::size_t row, std::size_t column) const;
  [[noreturn]] void fail(const std::string& cause) const;
  [[noreturn]] void fail(std::size_t row, std::size_t column, const std::string& cause) const;

 private:
  using Renames = std::map<std::string, std::string_view>;

  bool is_named(std::size_t column) const;
  std::optional<std::size_t> find_renamed(const std::string& key) const;
  /// What the column's own `rename` makes of a cell, if anything.
  std::optional<std::string_view> renamed(std::string_view text, std::size_t column) const;

  const Grid& grid_;
  const Recipe& recipe_;
  Reader reader_;
  std::set<std::string_view> missing_;
  Renames rename_;
  std::map<std::size_t, Renames> rename_by_column_;
  std::multimap<std::string, std::size_t> named_;
};

/// Counts rows, or the distinct groups that they belong to.
class RowCounter {
 public:
  /// `groups` has each row's group number, or is empty. It must outlive this object.
  explicit RowCounter(const std::vector<std::int64_t>& groups) : groups_(&groups) {}

  void add(std::size_t row) {
    ++rows_;
    if (!groups_->empty()) seen_.insert((*groups_)[row]);
  }
  std::int64_t rows() const { return rows_; }
  /// The number of distinct groups, or of rows if there are no groups.
  std::int64_t people() const { return groups_->empty() ? rows_ : std::ssize(seen_); }

 private:
  const std::vector<std::int64_t>* groups_;
  std::int64_t rows_ = 0;
  std::set<std::int64_t> seen_;
};

/// Counts the rows, or the distinct groups, in each fold of a cross-validation.
class FoldCounter {
 public:
  /// `folds` has each row's fold, or is empty. Both vectors must outlive this object.
  FoldCounter(const std::vector<std::int64_t>& folds, const std::vector<std::int64_t>& groups)
      : folds_(&folds), groups_(&groups) {}

  void add(std::size_t row) {
    if (!folds_->empty()) counters_.try_emplace((*folds_)[row], *groups_).first->second.add(row);
  }
  /// The least count among the folds that have any row.
  std::optional<std::int64_t> fewest() const;

 private:
  const std::vector<std::int64_t>* folds_;
  const std::vector<std::int64_t>* groups_;
  std::map<std::int64_t, RowCounter> counters_;
};

/// For each row, a number for its value in the column `group`. Empty if `group` is empty.
std::vector<std::int64_t> group_numbers(const Grid& grid, const std::string& group, Reader reader);

// The parts of Raw for a table, each in a file of its own.

/// Implements Raw::summarize. With `withholds_ids`, a column that looks like names or ids is
/// withheld instead of causing an error. `folds` has each row's fold, or is empty.
Summary summarize_table(const TableView& view, const std::vector<bool>& held,
                        const std::string& group, bool withholds_ids,
                        const std::vector<std::int64_t>& folds = {});
/// The columns that hold the preparation's labels.
std::vector<std::size_t> label_columns(const TableView& view, const Summary& summary);
RowSource encode_table(const TableView& view, const Fitted& fitted, bool with_labels);
std::optional<std::string> table_drift_reason(const TableView& view, const Fitted& fitted,
                                              const Holdout& holdout, std::int64_t min_rows);
/// Logs a warning if a column's numbers seem to be in another unit. It does not throw, since rows
/// to predict or test on may lie far from the training data on purpose.
void warn_of_other_unit(const TableView& view, const Column& known);
/// Whether a column has no value, although the training data makes that unlikely.
bool is_unexpectedly_empty(const TableView& view, std::size_t column, const Column& known);

}  // namespace weft::data
