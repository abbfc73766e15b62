#include "runtime/data/table_view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/data/dates.hpp"
#include "runtime/data/unicode.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::data {
namespace {

bool has_digit_form(std::string_view cell) {
  return looks_numeric(cell) || read_number(cell, 0);
}

constexpr std::string_view ambiguous_date =
    "is a date whose form does not say which part is the month; write dates as 2024-01-31";

}  // namespace

std::string category_of(std::string_view cell) {
  if (cell.ends_with(".0") || cell.ends_with(",0")) {
    const std::string_view whole = cell.substr(0, cell.size() - 2);
    if (read_number(whole, '.')) return std::string(whole);
  }
  return composed(cell);
}

Numbering::Numbering(const std::vector<std::string>& categories) {
  for (const std::string& category : categories) {
    const std::size_t number = exact_.size();
    exact_.emplace(category, number);
    const auto [entry, is_new] = any_case_.emplace(lower_case(category), number);
    if (!is_new) entry->second.reset();
  }
}

std::optional<std::size_t> Numbering::operator()(std::string_view cell) const {
  const std::string category = category_of(cell);
  if (const auto found = exact_.find(category); found != exact_.end()) return found->second;
  const auto found = any_case_.find(lower_case(category));
  return found != any_case_.end() ? found->second : std::nullopt;
}

TableView::TableView(const Grid& grid, const Recipe& recipe, Reader reader)
    : grid_(grid),
      recipe_(recipe),
      reader_(reader),
      missing_(recipe.missing.begin(), recipe.missing.end()) {
  for (std::size_t i = 0; i < grid.names.size(); ++i) named_.emplace(lower_case(grid.names[i]), i);
  for (const auto& [from, to] : recipe.rename) rename_.emplace(composed(from), to);
  for (const auto& [key, cells] : recipe.rename_by_column) {
    const std::optional<std::size_t> column = find_renamed(key);
    if (!column) continue;  // The column may be absent, like the label in rows to predict.
    for (const auto& [from, to] : cells) rename_by_column_[*column].emplace(category_of(from), to);
  }
}

bool TableView::is_named(std::size_t column) const {
  return !grid_.names.empty() && !grid_.names[column].empty();
}

std::string TableView::name(std::size_t column) const {
  return is_named(column) ? grid_.names[column] : fmt::format("#{}", column + 1);
}

std::optional<std::size_t> TableView::find(const std::string& name) const {
  const auto [first, last] = named_.equal_range(lower_case(name));
  if (first != last && std::next(first) != last) {
    fail(fmt::format("columns {} and {} are both named {}", first->second + 1,
                     std::next(first)->second + 1, quote(name)));
  }
  if (first != last) return first->second;
  if (!name.starts_with('#')) return {};
  std::size_t number = 0;
  const char* const end = name.data() + name.size();
  if (std::from_chars(name.data() + 1, end, number).ptr != end) return {};
  if (number < 1 || number > grid_.width) return {};
  return number - 1;
}

// Finds the column for a key of `rename_by_column`. A TOML key is always text, so "3" may mean
// column 3. In a folder of images, the label is the column "class".
std::optional<std::size_t> TableView::find_renamed(const std::string& key) const {
  if (grid_.is_folder && (key == "label" || key == recipe_.label)) return find("class");
  const std::optional<std::size_t> named = find(key);
  return named ? named : find("#" + key);
}

std::size_t TableView::column(const std::string& name) const {
  if (const auto found = find(name)) return *found;
  const bool lists = reader_ == Reader::owner && !grid_.names.empty();
  fail(fmt::format("there is no column {} among the {}{}", quote(name), grid_.width,
                   lists                 ? ": " + quote_list(grid_.names)
                   : grid_.names.empty() ? ", which have no header"
                                         : ""));
}

std::vector<std::size_t> TableView::labels() const {
  std::vector<std::size_t> columns{column(recipe_.label)};
  std::set<std::size_t> taken{columns[0]};
  for (const std::string& label : recipe_.more_labels) {
    columns.push_back(column(label));
    if (!taken.insert(columns.back()).second) {
      fail(fmt::format("the label {} is listed twice", quote(label)));
    }
  }
  return columns;
}

bool TableView::is_among(std::size_t column, const std::vector<std::string>& names) const {
  return std::ranges::any_of(names, [&](const std::string& name) { return find(name) == column; });
}

std::vector<std::size_t> TableView::features(const std::string& group) const {
  if (recipe_.text.tokenizer) {
    const std::size_t text = column(recipe_.text.column);
    // A label's values are sent to the coordinator, and the texts must not be.
    if (!recipe_.label.empty() && std::ranges::count(labels(), text) > 0)
      fail("the text cannot be the label");
    return {text};
  }
  std::vector<std::size_t> chosen;
  const std::vector<std::size_t> of_labels = labels();
  std::set<std::size_t> taken(of_labels.begin(), of_labels.end());
  for (const std::string& feature : recipe_.features) {
    chosen.push_back(column(feature));
    if (!taken.insert(chosen.back()).second) {
      fail(fmt::format("the feature {} is the label, or is listed twice", quote(feature)));
    }
  }
  if (!chosen.empty()) return chosen;
  for (const std::string& name : recipe_.ignore) {
    if (const auto ignored = find(name)) taken.insert(*ignored);
  }
  if (!group.empty()) taken.insert(column(group));
  for (std::size_t i = 0; grid_.names.empty() && i < grid_.width; ++i) {
    if (!taken.contains(i)) chosen.push_back(i);
  }
  for (const auto& [lower, i] : named_) {
    if (is_named(i) && !taken.contains(i)) chosen.push_back(column(lower));
  }
  return chosen;
}

void TableView::check_names() const {
  for (const auto* names : {&recipe_.ignore, &recipe_.categories, &recipe_.varies_by_site}) {
    for (const std::string& name : *names) column(name);
  }
  for (const auto& [key, cells] : recipe_.rename_by_column) {
    if (!find_renamed(key)) column(key);
  }
}

std::optional<std::string_view> TableView::renamed(std::string_view text,
                                                   std::size_t column) const {
  const auto own = rename_by_column_.find(column);
  if (own == rename_by_column_.end()) return {};
  const auto found = own->second.find(category_of(text));
  return found == own->second.end() ? std::nullopt : std::optional(found->second);
}

std::string_view TableView::cell(std::size_t row, std::size_t column) const {
  std::string_view text = grid_.at(row, column);
  if (const auto own = renamed(text, column)) {
    text = *own;
  } else if (!rename_.empty()) {
    if (const auto found = rename_.find(composed(text)); found != rename_.end())
      text = found->second;
  }
  return missing_.contains(text) && !grid_.is_folder ? std::string_view() : text;
}

std::optional<double> TableView::read(std::string_view cell) const {
  if (const auto value = read_number(cell, grid_.decimal)) return value;
  const auto plain = ungrouped(cell, grid_.decimal, grid_.decimal_is_given);
  return plain ? read_number(*plain, grid_.decimal) : std::nullopt;
}

double TableView::number(std::size_t row, std::size_t column, std::string_view advice) const {
  const std::string_view text = cell(row, column);
  if (const auto value = read(text)) return *value;
  for (const char mark : {'.', ','}) {
    if (!read_number(text, mark) && !ungrouped(text, mark, true)) continue;
    fail(row, column,
         grid_.decimal_is_given
             ? fmt::format(R"(does not go with decimal = "{}")", grid_.decimal)
             : R"(may have a decimal mark or a mark of thousands; set decimal to "." or ",")");
  }
  if (reader_ == Reader::owner && has_year_last(text) && !advice.empty()) {
    fail(row, column,
         fmt::format("{}, or list the column in categories or ignore", ambiguous_date));
  }
  const bool tells_form = reader_ == Reader::owner && looks_numeric(text) && !has_date_form(text) &&
                          !has_year_last(text);
  fail(row, column,
       fmt::format("is not a number{}{}", tells_form ? " without a unit" : "", advice));
}

double TableView::date(std::size_t row, std::size_t column) const {
  const std::string_view text = cell(row, column);
  if (const auto days = read_date(text)) return *days;
  if (reader_ == Reader::owner && has_year_last(text))
    fail(row, column, std::string(ambiguous_date));
  fail(row, column,
       "is not a date that exists, in a form such as 2024-01-31 or 2024-01-31T08:30:00Z; mend it, "
       "or list it in missing");
}

double TableView::value(std::size_t row, std::size_t column, const Column& known) const {
  return known.is_date ? date(row, column) : number(row, column);
}

double TableView::duration(std::size_t row, std::size_t column) const {
  const double time =
      number(row, column, "; give the time until the event or the end of follow-up");
  if (time < 0 || time > 1e30) fail(row, column, "is not a time from 0 to 1e30");
  return time;
}

float TableView::standardized(std::size_t row, std::size_t column, const Column& known) const {
  const double score = (value(row, column, known) - known.mean) / known.scale();
  if (std::abs(score) > 1e30) fail(row, column, "is too far from the column's mean");
  return static_cast<float>(score);
}

void TableView::require_value(std::size_t row, std::size_t column, std::string_view role) const {
  if (!cell(row, column).empty()) return;
  if (grid_.is_folder) fail(where(row, column) + " is in no class's folder");
  fail(fmt::format("{}: the {} is missing", where(row, column), role));
}

bool TableView::has_digits(std::size_t column) const {
  for (std::size_t row = 0; row < rows(); ++row) {
    if (has_digit_form(cell(row, column))) return true;
  }
  return false;
}

bool TableView::holds_dates(std::size_t column) const {
  // Most columns have no date, which this shows without renaming any cell.
  bool has_any = false;
  for (std::size_t row = 0; row < rows() && !has_any; ++row) {
    has_any = has_date_form(grid_.at(row, column));
  }
  if (!has_any || is_among(column, recipe_.categories)) return false;
  std::ptrdiff_t lead = 0;  // How many more dates than other values the column has.
  for (std::size_t row = 0; row < rows(); ++row) {
    if (const std::string_view text = cell(row, column); !text.empty()) {
      lead += has_date_form(text) ? 1 : -1;
    }
  }
  return lead > 0;
}

void TableView::check_rename(std::size_t column) const {
  if (rename_.empty()) return;
  bool has_numbers = false;
  bool changes = false;
  for (std::size_t row = 0; row < rows(); ++row) {
    const std::string_view text = grid_.at(row, column);
    if (renamed(text, column)) continue;
    has_numbers = has_numbers || (has_digit_form(text) && !missing_.contains(text));
    const auto found = rename_.find(composed(text));
    changes = changes || (found != rename_.end() && found->second != text);
  }
  if (!has_numbers || !changes) return;
  fail(fmt::format(
      R"(rename would change column {}, which holds numbers; name the column that it is for, as in rename = {{ {} = {{ "from" = "to" }} }})",
      quote(name(column)), quote(recipe_.label)));
}

std::string TableView::where(std::size_t row, std::size_t column) const {
  if (grid_.is_folder && reader_ == Reader::owner) return quote(grid_.at(row, 0));
  if (grid_.is_folder) return fmt::format("image {}", grid_.lines[row]);
  return fmt::format("line {}, column {}", grid_.lines[row],
                     is_named(column) ? quote(name(column)) : std::to_string(column + 1));
}

void TableView::fail(const std::string& cause) const {
  throw Error(detail::printable(reader_ == Reader::owner ? grid_.file + ": " + cause : cause));
}

void TableView::fail(std::size_t row, std::size_t column, const std::string& cause) const {
  fail(fmt::format("{}: {} {}", where(row, column),
                   reader_ == Reader::owner ? quote(grid_.at(row, column)) : "the cell", cause));
}

std::optional<std::int64_t> FoldCounter::fewest() const {
  std::optional<std::int64_t> least;
  for (const auto& [fold, counter] : counters_) {
    least = std::min(least.value_or(counter.people()), counter.people());
  }
  return least;
}

}  // namespace weft::data
