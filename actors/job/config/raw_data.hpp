#pragma once

// The keys for tables, texts and images, in a job's file and a site's. docs/data.md and
// docs/images.md describe them.

#include <filesystem>
#include <optional>
#include <string>
#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// A table, a text or a set of images on disk, and how to parse it.
struct RawFile {
  DataKind kind = DataKind::table;
  std::filesystem::path path;
  FileFormat format;

  RawData load() const { return RawData::load(kind, path, format); }
};

/// The file that `keys` names as `table`, `text` or `images`, with any `masks`. Throws if `keys`
/// also names other data.
std::optional<RawFile> read_raw_file(const Setting& keys);
/// The TOML key for a kind of data: "table", "text" or "images".
std::string_view key_of(DataKind kind);
/// The TOML line that names `file`. Its paths are absolute, so it works in a file in any folder.
std::string raw_file_to_toml(const RawFile& file);

/// Reads a job's [data] table. `task` is the loss's, and the recipe's may differ.
Recipe read_recipe(const Setting& table, Task task);
/// Reads a column's name, or its number from 1, in the form that a Recipe takes.
std::string read_column(const Setting& column);
/// As read_column(), for a command-line argument. A word of only digits is a column number.
std::string column_of(const std::string& word);

/// Throws if [train] has a pos_weight or a focal_alpha but [data] names no positive class, which
/// would then default to the class that sorts last.
void check_positive(const Setting& train, const Preparation& preparation);

}  // namespace weft::job
