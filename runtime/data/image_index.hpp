#pragma once

// Which image files an owner has published, and the only way to read them.

#include <filesystem>
#include <functional>
#include <string_view>

#include "runtime/data/csv.hpp"
#include "runtime/data/image.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// Whether NIfTI files count as images, as they do for segmentation.
enum class Scans : std::uint8_t { refused, accepted };

/// Whether the name has an image's extension.
bool names_image(std::string_view name, Scans scans);

struct ImageIndex {
  /// A row for each image. For a folder, the two columns are the file and its class.
  Grid grid;
  std::size_t column = 0;      ///< The column that names the files.
  std::filesystem::path root;  ///< Canonical. No file outside it is read.

  std::string_view name(std::size_t row) const { return grid.at(row, column); }
  std::vector<std::string> names() const;
  ImageIndex share(const Shard& shard) const;
  /// As Raw::groups.
  std::vector<std::string> groups(const std::string& group, Reader reader) const;

  /// Calls `use` with the real path of a row's file, and adds the file to an Error from it. For
  /// Reader::peer, the error gives only the cause, and the file's name goes to the log.
  void visit(std::size_t row, Reader reader,
             const std::function<void(const std::filesystem::path&)>& use) const;
  /// Reads and decodes a row's PNG or JPEG. Fails as visit() does.
  Image read(std::size_t row, Reader reader) const;
  /// Hashes each file's length and its first and last 4 KiB, but not its name. A PNG ends with a
  /// checksum of all its pixels. A NIfTI file has none, and is hashed whole. Fails as visit() does.
  std::vector<std::uint64_t> hashes(Reader reader) const;
};

/// Builds the index from a folder with a subfolder for each class, a table that lists files, or one
/// image. Opens no image.
ImageIndex find_images(const std::filesystem::path& source, const FileFormat& format,
                       Scans scans = Scans::refused);
/// The index of some files of a folder, given relative to it.
ImageIndex index_of_names(const std::filesystem::path& root, const std::vector<std::string>& names);

/// Runs `read`, and takes the name of `file` out of an Error from it, as visit() needs.
template <class Read>
auto without_path(const std::filesystem::path& file, const Read& read) {
  try {
    return read();
  } catch (const Error& failure) {
    const std::string_view message = failure.what();
    const std::size_t named = message.find(file.string() + ": ");
    const std::size_t end =
        named == std::string_view::npos ? message.rfind(": ") : named + file.string().size();
    throw Error(std::string(end == std::string_view::npos ? message : message.substr(end + 2)));
  }
}

// No error from these two names the file.
std::string read_image_bytes(const std::filesystem::path& file);
Image read_picture(const std::filesystem::path& file);

}  // namespace weft::data
