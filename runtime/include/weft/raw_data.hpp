#pragma once

// Tables, text and images, before a Preparation has converted them to tensors.
//
// Only loading waits, for the disk.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/dataset.hpp>

namespace weft {

namespace data {
class Raw;
}

enum class DataKind : std::uint8_t {
  table,  ///< CSV or TSV.
  text,   ///< Plain text, for a model of characters or of tokens.
  /// PNG and JPEG: a folder with a subfolder per class, a table that lists them, or a single image.
  /// With masks, NIfTI volumes too.
  images,
};

/// How a file was saved. An unset optional member is detected from the file, where that is
/// unambiguous.
struct FileFormat {
  /// As iconv names it. A byte-order mark overrides it. The other members are for tables alone.
  std::string encoding = "UTF-8";
  std::optional<char> delimiter;
  std::optional<char> decimal;  ///< '.' or ','.
  std::optional<bool> header;   ///< Whether the first row names the columns.
  std::int64_t skip = 0;        ///< Lines at the top that are no part of the table.
  /// For a list of images: the column that names the files, given as in a Recipe.
  std::string column;
  /// For a list of images: the folder that holds the files, if it is not the list's own folder.
  std::filesystem::path folder;
  /// For segmentation: the folder of the masks, each of which is named like its image.
  std::filesystem::path masks;
  /// For segmentation with a list of images: the column that names each image's mask.
  std::string mask_column;
  /// If false, a double quote is an ordinary character, as it is in many TSV files of text.
  bool quotes = true;
};

/// The contents of one file, or the names of some images. Immutable, cheap to copy, and
/// thread-safe.
class RawData {
 public:
  /// The file may be gzip. An Error names the file, the line and the cause.
  static RawData load(DataKind kind, const std::filesystem::path& file,
                      const FileFormat& format = {});
  /// The same as load().share() and load().keys(), but the rest of a table or a text is never in
  /// memory.
  static RawData load_share(DataKind kind, const std::filesystem::path& file,
                            const FileFormat& format, const Shard& shard);
  static std::vector<std::int64_t> load_keys(DataKind kind, const std::filesystem::path& file,
                                             const FileFormat& format, const std::string& column);

  DataKind kind() const;
  /// The rows of a table, the characters of a text, or the images.
  std::int64_t size() const;
  /// Each image's name in its folder or list. None for the other kinds.
  std::vector<std::string> files() const;
  /// A number for each row, for a Partitioner: the rank of what it holds in a column, which is
  /// given as in a Recipe. Folders of images have the column "class". Throws if a cell is empty.
  std::vector<std::int64_t> keys(const std::string& column) const;
  /// A copy of the rows of one shard. A shard of a text is always contiguous.
  RawData share(const Shard& shard) const;

  /// For Weft's own use.
  explicit RawData(std::shared_ptr<const data::Raw> raw) : raw_(std::move(raw)) {}
  const data::Raw& raw() const { return *raw_; }

 private:
  std::shared_ptr<const data::Raw> raw_;
};

/// The rows that each site keeps out of training, to evaluate on. Whether a row is held out depends
/// only on the seed and the row's own features, so it does not change when other rows are added,
/// removed or reordered.
struct Holdout {
  double fraction = 0;  ///< Each row's chance of being held out: at least 0, and below 1.
  std::uint64_t seed = 0;
  /// A column of a table, such as a patient's id. Rows with the same value in it are held out
  /// together, at every site, and `fraction` is then each group's chance.
  std::string group;
  /// Chooses rows by their positions, as Weft 0.1 did. Only for resuming one of its checkpoints.
  bool by_position = false;
};

}  // namespace weft
