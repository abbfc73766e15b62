#pragma once

// Which image files an owner has published, and the only way to read them.

#include <filesystem>
#include <string_view>

#include "runtime/data/csv.hpp"
#include "runtime/data/image.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::data {

struct ImageIndex {
  /// A row for each image. For a folder, the two columns are the file and its class.
  Grid grid;
  std::size_t column = 0;      ///< The column that names the files.
  std::filesystem::path root;  ///< Canonical. No file outside it is read.

  std::string_view name(std::size_t row) const { return grid.at(row, column); }
  /// Reads and decodes a row's image. For Reader::peer, an error gives only the cause, and the
  /// file's name goes to the log.
  Image read(std::size_t row, Reader reader) const;
  /// Hashes the file's length and its first and last 4 KiB, but not its name. A PNG ends with a
  /// checksum of all its pixels. Fails as read() does, but decodes nothing.
  std::uint64_t hash(std::size_t row, Reader reader) const;
};

/// Builds the index from a folder with a subfolder for each class, a table that lists files, or one
/// image. Opens no image.
ImageIndex find_images(const std::filesystem::path& source, const FileFormat& format);

}  // namespace weft::data
