#pragma once

// Functions that tables and lists of images share: shards, labels and groups.

#include "runtime/data/csv.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::data {

Grid share_of(const Grid& grid, const Shard& shard);

/// The index of a column, given its name or a position such as "#3", as in a Recipe.
std::size_t find_column(const Grid& grid, const std::string& name, Reader reader);

/// Whether the label column at `position`, from 0, holds numbers. Otherwise it holds classes.
inline bool is_numeric_label(Task task, std::size_t position) {
  return task == Task::regression || (task == Task::survival && position == 0);
}

/// A summary of only the label columns. `held` tells which rows are held out, and `group` is the
/// holdout's group column.
Summary summarize_labels(const Grid& grid, const std::vector<std::size_t>& columns,
                         const Recipe& recipe, const std::vector<bool>& held, Reader reader,
                         const std::string& group = {});
/// The labels: [rows] for one column, and [rows, columns] for several.
Tensor read_labels(const Grid& grid, const std::vector<std::size_t>& columns, const Fitted& fitted,
                   Reader reader);

/// As Raw::label_hashes.
std::vector<std::uint64_t> hash_labels(const Grid& grid, const std::vector<std::size_t>& columns,
                                       const Recipe& recipe, Reader reader);

/// A plain file as a table of one column, with a row for each line that is not blank.
std::shared_ptr<const Raw> load_line_table(const std::filesystem::path& file,
                                           const std::string& encoding);

/// As RawData::load_keys.
std::vector<std::int64_t> load_table_keys(const std::filesystem::path& file,
                                          const FileFormat& format, const std::string& column);

/// As Raw::groups.
std::vector<std::string> read_groups(const Grid& grid, const std::string& group, Reader reader);

}  // namespace weft::data
