// A table as raw data: its shards, its groups and the hashes of its rows.

#include "runtime/data/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/data/dates.hpp"
#include "runtime/data/holdout.hpp"
#include "runtime/data/identifiers.hpp"
#include "runtime/data/table_view.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

/// Appends a cell in a canonical form, which stays the same when another program saves the file
/// with 1.0 for 1, fewer digits, another decimal mark, TRUE for True, or NA for an empty cell.
void append_canonical(std::string& text, const TableView& view, std::string_view cell,
                      bool is_date) {
  if (const std::optional<double> days = is_date ? read_date(cell) : std::nullopt) {
    text += fmt::format("@{};", std::llround(*days * 24 * 3600));
    return;
  }
  if (const std::optional<double> number = view.read(cell)) {
    // Whole numbers may be codes or times, of which every digit counts.
    const bool is_whole = *number == std::trunc(*number) || std::abs(*number) > 1e30;
    const double value = (is_whole ? *number : static_cast<float>(*number)) + 0.0;
    text += '#';
    text.append(reinterpret_cast<const char*>(&value), sizeof value);
    return;
  }
  text += '"' + lower_case(cell) + '\0';
}

/// `dates` are those of the columns that are read as dates.
std::vector<std::uint64_t> hash_rows(const TableView& view, const std::vector<std::size_t>& columns,
                                     const std::set<std::size_t>& dates = {}) {
  std::vector<std::uint64_t> hashes;
  hashes.reserve(view.rows());
  std::string text;
  for (std::size_t row = 0; row < view.rows(); ++row) {
    text.clear();
    for (const std::size_t column : columns) {
      append_canonical(text, view, view.cell(row, column), dates.contains(column));
    }
    hashes.push_back(hash_bytes(text));
  }
  return hashes;
}

class Table final : public Raw {
 public:
  explicit Table(Grid grid) : grid_(std::move(grid)) {}

  DataKind kind() const override { return DataKind::table; }
  std::int64_t size() const override { return std::ssize(grid_.lines); }

  std::shared_ptr<const Raw> share(const Shard& shard) const override {
    return std::make_shared<Table>(share_of(grid_, shard));
  }

  ChosenColumns chosen_columns(const Recipe& recipe, const Holdout& holdout) const override {
    const TableView view(grid_, recipe, Reader::peer);
    ChosenColumns names;
    if (!recipe.predicts_next_token()) {
      for (const std::size_t column : view.labels()) names.label.push_back(view.name(column));
    }
    for (const std::size_t column : view.features(holdout.group)) {
      names.features.push_back(view.name(column));
    }
    if (!holdout.group.empty()) names.group = {view.name(view.column(holdout.group))};
    return names;
  }

  Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                    const std::stop_token& /*stop*/) const override {
    return summarize_table({grid_, recipe, reader}, held_out(holdout, *this, recipe, reader),
                           holdout.group, false);
  }

  Summary summarize_without_ids(const Recipe& recipe, const Holdout& holdout,
                                const std::stop_token& /*stop*/) const override {
    return summarize_table({grid_, recipe, Reader::peer},
                           held_out(holdout, *this, recipe, Reader::peer), holdout.group, true,
                           folds_of(holdout, *this, recipe, Reader::peer));
  }

  RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const override {
    return encode_table({grid_, fitted.recipe, reader}, fitted, with_labels);
  }

  Split split(const Fitted& fitted, const Holdout& holdout, Reader reader) const override {
    check_chosen(fitted, holdout, reader);
    return Raw::split(fitted, holdout, reader);
  }

  std::optional<std::string> misfit(const Fitted& fitted, const Holdout& holdout,
                                    std::int64_t min_rows) const override {
    return table_drift_reason({grid_, fitted.recipe, Reader::peer}, fitted, holdout, min_rows);
  }

  std::vector<std::string> groups(const std::string& group, Reader reader) const override {
    return read_groups(grid_, group, reader);
  }

  std::vector<std::uint64_t> row_hashes(const Recipe& recipe, Reader reader) const override {
    const TableView view(grid_, recipe, reader);
    std::vector<std::size_t> columns = view.features({});
    const auto numbers_rows = [&](std::size_t column) { return names_row_id(view.name(column)); };
    if (!std::ranges::all_of(columns, numbers_rows)) std::erase_if(columns, numbers_rows);
    std::set<std::size_t> dates;
    for (const std::size_t column : columns) {
      if (!recipe.text.tokenizer && view.holds_dates(column)) dates.insert(column);
    }
    return hash_rows(view, columns, dates);
  }

  std::vector<std::uint64_t> label_hashes(const Recipe& recipe, Reader reader) const override {
    if (recipe.predicts_next_token()) return {};
    const TableView view(grid_, recipe, reader);
    return hash_rows(view, view.labels());
  }

  std::vector<std::int64_t> row_numbers() const override { return grid_.numbers; }

 private:
  /// Throws if the preparation's statistics name a column that its recipe does not choose. The
  /// statistics decide which columns are read, but the owner approves only the recipe.
  void check_chosen(const Fitted& fitted, const Holdout& holdout, Reader reader) const {
    if (fitted.recipe.predicts_next_token()) return;
    const TableView view(grid_, fitted.recipe, reader);
    const auto refuse = [&](std::string_view role, const Column& known) {
      view.fail(fmt::format("the preparation has the {} {}, which its recipe does not choose here",
                            role, quote(known.name)));
    };
    const std::vector<std::size_t> labels = view.labels();
    for (std::size_t i = 0; const Column* label : fitted.summary.labels()) {
      if (view.column(label->name) != labels[i++]) refuse("label", *label);
    }
    const std::vector<std::size_t> listed = view.features(holdout.group);
    const std::set<std::size_t> chosen(listed.begin(), listed.end());
    for (const Column& known : fitted.summary.features) {
      if (!chosen.contains(view.column(known.name))) refuse("feature", known);
    }
  }

  Grid grid_;
};

}  // namespace

Grid share_of(const Grid& grid, const Shard& shard) {
  Grid part{grid.file, grid.width, grid.names, grid.decimal};
  part.is_folder = grid.is_folder;
  part.decimal_is_given = grid.decimal_is_given;
  for (const std::int64_t number : shard.rows(std::ssize(grid.lines))) {
    const auto row = static_cast<std::size_t>(number);
    part.lines.push_back(grid.lines[row]);
    if (!grid.numbers.empty()) part.numbers.push_back(grid.numbers[row]);
    for (std::size_t i = 0; i < grid.width; ++i) part.cells.push_back(grid.at(row, i));
  }
  return part;
}

std::size_t find_column(const Grid& grid, const std::string& name, Reader reader) {
  const Recipe plain;
  return TableView(grid, plain, reader).column(name);
}

std::vector<std::uint64_t> hash_labels(const Grid& grid, const std::vector<std::size_t>& columns,
                                       const Recipe& recipe, Reader reader) {
  return hash_rows({grid, recipe, reader}, columns);
}

std::vector<std::string> read_groups(const Grid& grid, const std::string& group, Reader reader) {
  const Recipe plain;
  const TableView view(grid, plain, reader);
  const std::size_t column = view.column(group);
  std::vector<std::string> keys;
  keys.reserve(grid.rows());
  for (std::size_t row = 0; row < grid.rows(); ++row) {
    view.require_value(row, column, "group");
    keys.push_back(lower_case(category_of(view.cell(row, column))));
  }
  return keys;
}

std::vector<std::int64_t> group_numbers(const Grid& grid, const std::string& group, Reader reader) {
  if (group.empty()) return {};
  return ranks_of(read_groups(grid, group, reader));
}

std::vector<std::int64_t> load_table_keys(const std::filesystem::path& file,
                                          const FileFormat& format, const std::string& column) {
  TableFile table(file, format);
  const Grid alone = table.read({}, find_column(table.header(), column, Reader::owner));
  return group_numbers(alone, "#1", Reader::owner);
}

std::shared_ptr<const Raw> load_line_table(const std::filesystem::path& file,
                                           const std::string& encoding) {
  return std::make_shared<Table>(read_line_grid(file, encoding));
}

std::shared_ptr<const Raw> load_table(const std::filesystem::path& file, const FileFormat& format,
                                      const Shard& shard) {
  return std::make_shared<Table>(TableFile(file, format).read(shard));
}

}  // namespace weft::data
