#pragma once

// The keys for tables, texts and images, in a job's file and a site's. docs/data.md and
// docs/images.md describe them.

#include <filesystem>
#include <optional>
#include <string>
#include <weft/preparation.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

struct RawFile {
  DataKind kind = DataKind::table;
  std::filesystem::path path;
  FileFormat format;

  RawData load() const { return RawData::load(kind, path, format); }
};

/// The file that `keys` names as `table`, `text` or `images`, if any. Throws if it names arrays
/// too.
std::optional<RawFile> read_raw_file(const Setting& keys);
/// The key for a kind of data.
std::string_view key_of(DataKind kind);
/// The line that says the same, wherever it is put.
std::string raw_file_to_toml(const RawFile& file);

/// A job's [data] table.
Recipe read_recipe(const Setting& table, Task task);
/// A column's name, or its number from 1, as a Recipe takes it.
std::string read_column(const Setting& column);
/// The same from the command line, where digits are a number.
std::string column_of(const std::string& word);

/// Throws if [train] has a pos_weight, and the positive class is only the one that sorts last.
void check_positive(const Setting& train, const Preparation& preparation);

}  // namespace weft::job
