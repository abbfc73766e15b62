#pragma once

// CSV and TSV as people save them, cut into cells. docs/data.md gives the rules.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/raw_data.hpp>

#include "runtime/data/input_file.hpp"

namespace weft::data {

/// Many short texts, in one allocation.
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

struct Grid {
  std::string file;
  std::size_t width = 0;
  std::vector<std::string> names;  ///< None if the file has no header.
  char decimal = '.';              ///< 0 if the file does not tell.
  std::vector<std::size_t> lines;  ///< Where each row starts, from 1.
  Cells cells;                     ///< Row by row, without the spaces round them.
  /// Whether it was made of a folder of images, which `lines` then counts. Their names come first.
  bool is_folder = false;
  bool decimal_is_given = false;  ///< By the file's owner, and not only by its numbers.
  /// Each row's number from 1, below the header. Empty rows are counted too. None for a folder.
  std::vector<std::int64_t> numbers;

  std::size_t rows() const { return lines.size(); }
  std::string_view at(std::size_t row, std::size_t column) const {
    return cells[row * width + column];
  }
};

/// A table on disk. It is read once to learn its form, and again for the part that is wanted, so
/// that nothing else is ever in memory.
class TableFile {
 public:
  TableFile(const std::filesystem::path& file, const FileFormat& format);

  /// Without rows.
  const Grid& header() const { return header_; }
  /// Given a column, the grid has only that one.
  Grid read(const Shard& shard = {}, std::optional<std::size_t> column = {});

 private:
  Input input_;
  FileFormat format_;  ///< With its delimiter.
  Grid header_;
  std::size_t usual_size_ = 0;   ///< In cells, of most rows.
  std::size_t header_line_ = 0;  ///< 0 if there is no header.
  std::int64_t rows_ = 0;
};

Grid read_grid(const std::filesystem::path& file, const FileFormat& format);

/// Nothing unless all of `cell` is one number, of at most 1e100. With a `decimal` of 0, either mark
/// will do, except where it could also group thousands, as in 1.234.
std::optional<double> read_number(std::string_view cell, char decimal);
/// `cell` without its marks of thousands, if it is grouped by threes and they can be nothing else.
/// Only a `sure` decimal mark tells what 1,234 is.
std::optional<std::string> ungrouped(std::string_view cell, char decimal, bool sure);
/// Whether it has a digit and no letter, like a number, a price or a date.
bool looks_numeric(std::string_view cell);

/// `text` as a field that a spreadsheet shows as it is, and never takes for a formula or a date.
std::string text_field(std::string_view text);

}  // namespace weft::data
