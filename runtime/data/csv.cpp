#include "runtime/data/csv.hpp"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <utility>
#include <weft/preparation.hpp>

#include "runtime/base/file.hpp"
#include "runtime/data/dates.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/data/unicode.hpp"

namespace weft::data {
namespace {

constexpr std::size_t max_row_bytes = std::size_t{16} << 20;
constexpr std::string_view quoting_rule =
    "a cell that holds one must be in quotes, with its own doubled; or set quotes to false, if the "
    "file quotes no cell";
constexpr std::string_view digits = "0123456789";
/// Thousands separators, including the no-break spaces of French spreadsheets and the apostrophes
/// of Swiss ones.
constexpr std::array<std::string_view, 7> thousands_marks{",",      ".", " ",     "\u00A0",
                                                          "\u202F", "'", "\u2019"};

std::string_view trim(std::string_view cell) {
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\n", "\xC2\xA0"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

bool is_number(std::string_view cell) {
  return looks_numeric(cell) || read_number(cell, 0);
}

/// A non-empty row of the file, split into cells.
struct Record {
  std::size_t line = 0;
  std::int64_t number = 0;  ///< From 1. Empty rows are counted too.
  Cells cells;
  std::size_t filled = 0;  ///< How many cells are not empty.
  std::size_t used = 0;    ///< One past the index of the last non-empty cell.

  std::size_t size() const { return cells.size(); }
  std::string_view at(std::size_t column) const {
    return column < size() ? cells[column] : std::string_view();
  }
};

std::vector<std::string_view> cut_at(std::string_view text, char mark) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(mark);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

/// Whether a quoted multi-line cell is really several rows between two stray quotes, such as ditto
/// marks. Each line must have as many cells as a row. Real text may have that many commas by
/// chance, so one more sign is required: quotes that stand alone, five or more lines, or a column
/// of numbers.
bool holds_rows(std::string_view cell, std::size_t column, const Record& record, char delimiter) {
  if (record.size() < 2) return false;
  // Rebuild the file's lines, with placeholders for the cells before and after this cell.
  std::string whole;
  for (std::size_t i = 0; i < record.size(); ++i) {
    if (i > 0) whole += delimiter;
    whole += i == column ? cell : is_number(record.at(i)) ? "0" : "a";
  }
  std::size_t rows = 0;
  std::vector<std::size_t> numbers(record.size());
  for (const std::string_view line : cut_at(whole, '\n')) {
    if (line.empty()) continue;
    const std::vector<std::string_view> cells = cut_at(line, delimiter);
    if (cells.size() != record.size()) return false;
    ++rows;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (i != column && is_number(trim(cells[i]))) ++numbers[i];
    }
  }
  const auto is_edge = [&](char c) { return c == delimiter || c == '\n'; };
  const bool stand_alone = is_edge(cell.front()) && is_edge(cell.back());
  return rows >= 2 && (stand_alone || rows >= 5 || std::ranges::count(numbers, rows) > 0);
}

/// Cuts a text whose lines end in '\n' into records, which it hands to `visit` one by one.
class Parser {
 public:
  using Visit = std::function<void(const Record&)>;

  /// The format must have a delimiter. Unless `strict` is set, stray quotes are accepted.
  Parser(const FileFormat& format, bool strict, Visit visit)
      : delimiter_(format.delimiter.value()),
        strict_(strict),
        skip_(format.skip),
        visit_(std::move(visit)) {
    csv_init(&parser_, CSV_REPALL_NL | (strict ? CSV_STRICT : 0));
    csv_set_delim(&parser_, static_cast<unsigned char>(delimiter_));
    if (!format.quotes) csv_set_quote(&parser_, 0xFF);  // No UTF-8 text has this byte.
    csv_set_space_func(&parser_, [](unsigned char c) { return static_cast<int>(c == ' '); });
    csv_set_blk_size(&parser_, std::size_t{1} << 16);
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(&parser_); }

  /// Parses the next piece of the text, and returns an error message if it is malformed. libcsv
  /// does not count lines, so it is given one line at a time.
  std::optional<std::string> read(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
      if (std::cmp_greater(line_, skip_)) {
        if (auto fault = read_line(line)) return fault;
      }
      if (line.ends_with('\n')) ++line_;
      text.remove_prefix(line.size());
    }
    return {};
  }

  std::optional<std::string> finish() {
    if (auto fault = read("\n")) return fault;
    if (bytes_ == 0) return {};
    return fmt::format("line {}, column {}: a quote is never closed", current_.line,
                       current_.size() + 1);
  }

 private:
  std::optional<std::string> read_line(std::string_view line) {
    if (bytes_ == 0) current_.line = line_;
    bytes_ += line.size();
    if (bytes_ > max_row_bytes) {
      return fmt::format("line {}: the row is over 16 MiB; is a quote left open?", current_.line);
    }
    if (csv_parse(&parser_, line.data(), line.size(), end_cell, end_row, this) != line.size()) {
      return fmt::format("line {}, column {}: a quote is out of place; {}", current_.line,
                         current_.size() + 1, quoting_rule);
    }
    if (current_.size() > max_columns) {
      return fmt::format("line {} has over {} columns", current_.line, max_columns);
    }
    if (bytes_ > 0) return {};

    for (const auto& [column, cell] : long_cells_) {
      if (!holds_rows(cell, column, current_, delimiter_)) continue;
      return fmt::format(
          "line {}, column {}: a stray quote makes one cell of the rows up to line {}; {}",
          current_.line, column + 1, line_, quoting_rule);
    }
    ++current_.number;
    if (current_.filled > 0) visit_(current_);
    current_.cells.clear();
    current_.filled = current_.used = 0;
    long_cells_.clear();
    return {};
  }

  static void end_cell(void* text, std::size_t size, void* self) {
    auto& parser = *static_cast<Parser*>(self);
    Record& record = parser.current_;
    const std::string_view whole(static_cast<const char*>(text), size);
    if (parser.strict_ && whole.find('\n') != std::string_view::npos) {
      parser.long_cells_.emplace_back(record.size(), whole);
    }
    const std::string_view cell = trim(whole);
    record.cells.push_back(cell);
    if (cell.empty()) return;
    ++record.filled;
    record.used = record.size();
  }

  static void end_row(int /*mark*/, void* self) { static_cast<Parser*>(self)->bytes_ = 0; }

  char delimiter_;
  bool strict_;
  std::int64_t skip_;  ///< How many leading lines to ignore.
  Visit visit_;
  csv_parser parser_{};
  std::size_t line_ = 1;
  Record current_;
  std::size_t bytes_ = 0;  ///< Bytes read of the current record.
  /// The current record's multi-line cells, with their columns.
  std::vector<std::pair<std::size_t, std::string>> long_cells_;
};

void for_each_record(Input& input, const FileFormat& format, Parser::Visit visit) {
  Parser parser(format, true, std::move(visit));
  input.read_text_blocks(format.encoding, [&](std::string_view text) {
    if (const auto fault = parser.read(text)) input.fail(*fault);
    return true;
  });
  if (const auto fault = parser.finish()) input.fail(*fault);
}

/// How many records have each number of cells.
using Sizes = std::map<std::size_t, std::size_t>;

/// The commonest size of at least `least`, and how many records have it.
std::pair<std::size_t, std::size_t> usual_size(const Sizes& sizes, std::size_t least) {
  std::pair<std::size_t, std::size_t> best;
  for (const auto& [size, count] : sizes) {
    if (size >= least && count >= best.second) best = {size, count};
  }
  return best;
}

/// The lines that start in the first 64 KiB after the skipped ones.
std::string read_sample(Input& input, const FileFormat& format) {
  std::string sample;
  std::int64_t skip = format.skip;
  input.read_text_blocks(format.encoding, [&](std::string_view text) {
    for (; skip > 0; --skip) {
      const std::size_t end = text.find('\n');
      if (end == std::string_view::npos) return true;
      text.remove_prefix(end + 1);
    }
    sample += text;
    const std::size_t end = sample.find('\n', std::size_t{1} << 16);
    if (end != std::string::npos) sample.resize(end);
    return end == std::string::npos && sample.size() <= max_row_bytes;
  });
  return sample + '\n';
}

/// Guesses the delimiter: the candidate that splits the most rows into the same number of cells. In
/// a tie the comma loses, since it may be a decimal mark. A delimiter that the file's name does not
/// suggest must split more rows alike than it leaves whole, since a single column of text has some
/// commas and semicolons too.
char find_delimiter(std::string_view sample, const std::filesystem::path& file, bool quotes) {
  const char named = delimiter_for(file.extension() == ".gz" ? file.stem() : file);
  char best = named;
  std::size_t most = 0;
  for (const char delimiter : {'\t', ';', '|', ','}) {
    Sizes sizes;
    Parser({.delimiter = delimiter, .quotes = quotes}, false, [&](const Record& record) {
      ++sizes[record.size()];
    }).read(sample);
    const std::size_t count = usual_size(sizes, 2).second;
    if (count > most && (delimiter == named || count >= sizes[1])) {
      best = delimiter;
      most = count;
    }
  }
  return best;
}

/// Infers a file's decimal mark from its numbers.
class DecimalMarks {
 public:
  void add(const Record& record) {
    if (columns_.size() < record.size()) columns_.resize(record.size());
    for (std::size_t column = 0; column < record.size(); ++column) {
      const std::string_view cell = record.at(column);
      const std::size_t mark = cell.find_last_of(".,");
      if (mark == std::string_view::npos) {
        if (cell.size() <= 3 && cell.find_first_not_of(digits) == std::string_view::npos &&
            cell.find_first_not_of('0') != std::string_view::npos) {
          columns_[column].whole_digits = std::max(columns_[column].whole_digits, cell.size());
        }
        continue;
      }
      bool& seen = cell[mark] == '.' ? point_ : comma_;
      seen = seen || read_number(cell, 0) || ungrouped(cell, cell[mark], false);
      if (!seen && read_number(cell, '.')) ++columns_[column].ambiguous;
    }
  }

  /// Returns the decimal mark, or 0 if it is ambiguous.
  char find(char delimiter) const {
    if (comma_ != point_) return comma_ ? ',' : '.';
    // Semicolons are used in locales where 1.234 means 1234.
    if (delimiter == ';') return '\0';
    // A column with both 941 and 8.927 suggests the same: a program that wrote three decimals would
    // have written 941.000.
    const auto groups_thousands = [](const NumberForms& column) {
      return column.whole_digits > 0 && column.ambiguous >= (column.whole_digits == 3 ? 1 : 20);
    };
    return !point_ && std::ranges::any_of(columns_, groups_thousands) ? '\0' : '.';
  }

 private:
  struct NumberForms {
    std::size_t whole_digits = 0;  ///< The most digits in any whole number from 1 to 999.
    std::size_t ambiguous = 0;     ///< How many numbers are ambiguous, like 1.234.
  };

  bool point_ = false;
  bool comma_ = false;
  std::vector<NumberForms> columns_;
};

/// Whether the first of `rows` names the columns. Returns nothing if that is ambiguous.
std::optional<bool> find_header(std::span<const Record> rows, std::size_t width) {
  const std::vector<std::string> missing = Recipe().missing;
  const auto has_value = [&](std::string_view cell) {
    return !cell.empty() && std::ranges::find(missing, cell) == missing.end();
  };
  const std::span<const Record> below =
      rows.subspan(1, std::min<std::size_t>(rows.size() - 1, 1000));
  std::vector<double> numbers;
  bool heads_numbers = false;
  bool recurs = false;
  for (std::size_t column = 0; column < width; ++column) {
    const std::string_view top = rows[0].at(column);
    if (!has_value(top)) continue;
    if (is_number(top)) {
      numbers.push_back(read_number(top, 0).value_or(NAN));
      continue;
    }
    std::ptrdiff_t lead = 0;  // How many more numbers than words the column has.
    for (const Record& row : below) {
      const std::string_view cell = row.at(column);
      if (has_value(cell)) lead += is_number(cell) ? 1 : -1;
      recurs = recurs || cell == top || (has_date_form(top) && has_date_form(cell));
    }
    heads_numbers = heads_numbers || lead > 0;
  }
  if (numbers.empty()) return heads_numbers || !recurs;
  // Consecutive numbers may be column names: years, or 0, 1, 2 as pandas writes them.
  const auto is_no_step = [](double a, double b) { return b != a + 1; };
  const bool counts =
      numbers.size() > 2 && std::ranges::adjacent_find(numbers, is_no_step) == numbers.end();
  if (heads_numbers || counts) return {};
  return false;
}

/// Returns the index of the header among the first records, if there is one. Records above the
/// header are titles.
std::optional<std::size_t> header_among(std::span<const Record> rows, std::size_t width,
                                        const FileFormat& format, const Input& input) {
  if (format.header == false) return {};
  const auto first = std::ranges::find_if(
      rows, [&](const Record& row) { return row.size() >= width && 2 * row.filled > width; });
  const auto titles = first == rows.end() ? 0 : static_cast<std::size_t>(first - rows.begin());
  const Record& top = rows[titles];
  const std::optional<bool> header =
      format.header ? format.header : find_header(rows.subspan(titles), width);
  if (!header) {
    input.fail(
        fmt::format("line {} could be names or data; set header to true or false", top.line));
  }
  if (!*header && titles > 0) {
    input.fail(fmt::format(
        "line {} is mostly empty or short, and no header follows it; set skip if it is a title, or "
        "header = false if it is data",
        rows[0].line));
  }
  return *header ? std::optional(titles) : std::nullopt;
}

}  // namespace

TableFile::TableFile(const std::filesystem::path& file, const FileFormat& format)
    : input_(file), format_(format) {
  constexpr std::size_t most_first_records = 2000;
  constexpr std::size_t most_first_cells = std::size_t{1} << 22;
  if (!format.delimiter)
    format_.delimiter = find_delimiter(read_sample(input_, format), file, format.quotes);
  std::vector<Record> first;
  std::size_t cells = 0;
  Sizes sizes;
  std::size_t used = 0;
  DecimalMarks marks;
  for_each_record(input_, format_, [&](const Record& record) {
    cells += record.size();
    if (first.size() < most_first_records && cells <= most_first_cells) first.push_back(record);
    ++rows_;
    ++sizes[record.size()];
    used = std::max(used, record.used);
    if (!format.decimal) marks.add(record);
  });
  if (first.empty()) input_.fail("it has no rows");

  // Trailing delimiters do not add columns.
  usual_size_ = usual_size(sizes, 1).first;
  header_ = {.file = file.string(),
             .width = std::min(usual_size_, used),
             .decimal = format.decimal ? *format.decimal : marks.find(*format_.delimiter),
             .decimal_is_given = format.decimal.has_value()};
  const std::optional<std::size_t> top = header_among(first, header_.width, format, input_);
  if (!top) return;
  for (std::size_t column = 0; column < header_.width; ++column) {
    header_.names.emplace_back(first[*top].at(column));
  }
  header_line_ = first[*top].line;
  rows_ -= static_cast<std::int64_t>(*top) + 1;
  if (rows_ == 0) input_.fail("it has a header and no rows");
}

Grid TableFile::read(const Shard& shard, std::optional<std::size_t> column) {
  const std::vector<std::int64_t> wanted = shard.rows(rows_);
  Grid grid = header_;
  if (column) {
    grid.width = 1;
    grid.names = {header_.names.empty() ? fmt::format("#{}", *column + 1) : header_.names[*column]};
  }
  grid.lines.reserve(wanted.size());
  grid.numbers.reserve(wanted.size());
  std::int64_t row = 0;
  std::int64_t above = 0;
  for_each_record(input_, format_, [&](const Record& record) {
    if (record.line < header_line_) return;
    if (record.size() < header_.width || record.used > header_.width) {
      input_.fail(fmt::format("line {} has {} cell{}, where most rows have {}", record.line,
                              record.size(), record.size() == 1 ? "" : "s", usual_size_));
    }
    if (record.line == header_line_) {
      above = record.number;
      return;
    }
    const std::int64_t own = row++;
    if (grid.rows() == wanted.size() || wanted[grid.rows()] != own) return;
    grid.lines.push_back(record.line);
    grid.numbers.push_back(record.number - above);
    for (std::size_t i = 0; i < grid.width; ++i)
      grid.cells.push_back(record.at(column.value_or(i)));
  });
  if (row != rows_) input_.fail("it changed while it was read");
  return grid;
}

Grid read_grid(const std::filesystem::path& file, const FileFormat& format) {
  return TableFile(file, format).read();
}

Grid read_line_grid(const std::filesystem::path& file, const std::string& encoding) {
  Input input(file);
  const std::string text = input.read_all_text(encoding);
  Grid grid{.file = file.string(), .width = 1};
  for (std::int64_t number = 0; const std::string_view line : cut_at(text, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    grid.lines.push_back(static_cast<std::size_t>(number));
    grid.numbers.push_back(number);
    grid.cells.push_back(trim(line));
  }
  if (grid.rows() == 0) input.fail("it has no text");
  return grid;
}

std::optional<double> read_number(std::string_view cell, char decimal) {
  const bool negative = cell.starts_with('-');
  if (negative || cell.starts_with('+')) cell.remove_prefix(1);
  if (cell.find_first_of("0123456789.,") != 0) return {};
  std::string plain(cell);
  if (const std::size_t mark = cell.find_first_of(".,"); mark != std::string_view::npos) {
    const bool may_group = mark >= 1 && mark <= 3 && cell[0] != '0' && cell.size() == mark + 4 &&
                           cell.find_first_not_of(digits, mark + 1) == std::string_view::npos;
    if (decimal == 0 ? may_group : cell[mark] != decimal) return {};
    plain[mark] = '.';
  }
  double value = 0;
  const char* const end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  if (error != std::errc() || stop != end || value > 1e100) return {};
  return negative ? -value : value;
}

std::optional<std::string> ungrouped(std::string_view cell, char decimal, bool sure) {
  const auto digits_at_front = [&] {
    return std::min(cell.find_first_not_of(digits), cell.size());
  };
  std::string plain;
  const auto take = [&](std::size_t count) {
    plain += cell.substr(0, count);
    cell.remove_prefix(count);
  };
  if (cell.starts_with('-') || cell.starts_with('+')) take(1);
  if (cell.starts_with('0') || digits_at_front() == 0 || digits_at_front() > 3) return {};
  take(digits_at_front());

  const std::string_view mark = cell.substr(0, cell.find_first_of(digits));
  if (std::ranges::count(thousands_marks, mark) == 0 || mark[0] == decimal) return {};
  int groups = 0;
  for (; cell.starts_with(mark); ++groups) {
    cell.remove_prefix(mark.size());
    if (digits_at_front() != 3) return {};
    take(3);
  }
  const bool may_be_decimal = (mark == "." || mark == ",") && groups == 1 && cell.empty();
  if ((may_be_decimal && !sure) || (!cell.empty() && cell[0] != decimal)) return {};
  take(cell.size());
  return read_number(plain, decimal) ? std::optional(plain) : std::nullopt;
}

bool looks_numeric(std::string_view cell) {
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  return cell.find_first_of(digits) != std::string_view::npos &&
         std::ranges::none_of(cell, is_letter);
}

std::string text_field(std::string_view text) {
  const std::optional<double> number = read_number(text, '.');
  if (number && fmt::format("{}", *number) == text) return std::string(text);
  const bool misleads = text.find_first_of("=+-@\t\r") == 0 || number || looks_numeric(text);
  const std::string cell = (misleads ? "'" : "") + std::string(text);
  std::string field(csv_write(nullptr, 0, cell.data(), cell.size()), '\0');
  csv_write(field.data(), field.size(), cell.data(), cell.size());
  return field;
}

char delimiter_for(const std::filesystem::path& file) {
  return lower_case(file.extension().string()) == ".tsv" ? '\t' : ',';
}

void save_table_text(const std::filesystem::path& file, std::string text) {
  // Without a byte-order mark, Excel would not read the text as UTF-8.
  if (std::ranges::any_of(text, [](unsigned char c) { return c > 0x7F; }))
    text.insert(0, "\xEF\xBB\xBF");
  detail::replace_file(file, {std::as_bytes(std::span(text))});
}

}  // namespace weft::data
