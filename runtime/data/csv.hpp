#pragma once

// Reads CSV and TSV files, in their common dialects, into cells. docs/data.md gives the rules.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/raw_data.hpp>

#include "runtime/data/input_file.hpp"

namespace weft::data {

/// A list of short strings, stored in one buffer.
class Cells {
 public:
  std::size_t size() const { return starts_.size() - 1; }
  std::string_view operator[](std::size_t i) const {
    return std::string_view(text_).substr(starts_[i], starts_[i + 1] - starts_[i]);
  }
  void push_back(std::string_view cell) {
    text_ += cell;
    starts_.push_back(static_cast<std::uint32_t>(text_.size()));
  }
  void clear() {
    text_.clear();
    starts_.resize(1);
  }

 private:
  std::string text_;
  std::vector<std::uint32_t> starts_{0};
};

/// A table's cells as text, with the file and lines that they came from.
struct Grid {
  std::string file;
  std::size_t width = 0;
  std::vector<std::string> names;  ///< Empty if the file has no header.
  char decimal = '.';              ///< The decimal mark, or 0 if it is ambiguous.
  std::vector<std::size_t> lines;  ///< The line on which each row starts, from 1.
  Cells cells;                     ///< Row by row, without the spaces round them.
  /// Whether the grid lists a folder of images. If so, `lines` numbers the images, and the first
  /// column holds their file names.
  bool is_folder = false;
  bool decimal_is_given = false;  ///< Whether the owner set `decimal`. Otherwise it was inferred.
  /// Each row's number, counted from 1 below the header and including empty rows. Empty for a
  /// folder.
  std::vector<std::int64_t> numbers;

  std::size_t rows() const { return lines.size(); }
  std::string_view at(std::size_t row, std::size_t column) const {
    return cells[row * width + column];
  }
};

/// A table on disk. The constructor reads the file once to learn its layout, and read() reads it
/// again for the wanted part, so that the other rows are never held in memory.
class TableFile {
 public:
  TableFile(const std::filesystem::path& file, const FileFormat& format);

  /// A grid with the column names and no rows.
  const Grid& header() const { return header_; }
  /// Reads the shard's rows. If `column` is given, the grid has only that column.
  Grid read(const Shard& shard = {}, std::optional<std::size_t> column = {});

 private:
  Input input_;
  FileFormat format_;  ///< Its delimiter is always set.
  Grid header_;
  std::size_t usual_size_ = 0;   ///< The number of cells in most rows.
  std::size_t header_line_ = 0;  ///< 0 if there is no header.
  std::int64_t rows_ = 0;
};

Grid read_grid(const std::filesystem::path& file, const FileFormat& format);

/// A plain file as a grid of one column. A blank line is an empty row.
Grid read_line_grid(const std::filesystem::path& file, const std::string& encoding);

/// Parses `cell`, or returns nothing unless all of it is one number of magnitude at most 1e100. If
/// `decimal` is 0, a point and a comma are both accepted, except where the mark could also be a
/// thousands separator, as in 1.234.
std::optional<double> read_number(std::string_view cell, char decimal);
/// Returns `cell` without its thousands separators, if its digits are in groups of three and the
/// separators can mean nothing else. An ambiguous cell such as 1,234 is accepted only if `sure`
/// says that the decimal mark is certain.
std::optional<std::string> ungrouped(std::string_view cell, char decimal, bool sure);
/// Whether the cell has a digit and no letter, like a number, a price or a date.
bool looks_numeric(std::string_view cell);

/// Escapes `text` as a CSV field that a spreadsheet shows literally, and never takes for a formula
/// or a date.
std::string text_field(std::string_view text);
/// The delimiter of a table that is to be written: a tab if its name ends in .tsv, or else a comma.
char delimiter_for(const std::filesystem::path& file);
/// Replaces the file atomically with a table's text, in a form that spreadsheets read as UTF-8.
void save_table_text(const std::filesystem::path& file, std::string text);

}  // namespace weft::data
