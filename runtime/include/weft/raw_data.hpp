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

/// Which rows a site evaluates on.
enum class HeldRows : std::uint8_t {
  drawn,       ///< Those that the holdout's fraction, or its fold, chooses.
  test_split,  ///< The test split that the site's owner has published. It trains on its other rows.
  all,         ///< Every row, so that the site only evaluates.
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
  /// For k-fold cross-validation: k, and the fold that is held out, from 1 to k. Each row, or each
  /// group, is in exactly one fold. Set them with with_fold(), since `fraction` must be 1 / k.
  std::int64_t folds = 0;
  std::int64_t fold = 0;
  /// Unless the rows are drawn, `fraction` and `folds` must be 0.
  HeldRows rows = HeldRows::drawn;

  static constexpr std::int64_t max_folds = 100;

  /// Whether the site has rows to evaluate on.
  bool holds_rows() const { return fraction > 0 || rows != HeldRows::drawn; }
  /// The same seed and group, with fold `number` of `count` held out. Throws unless `count` is from
  /// 2 to `max_folds`, and `number` from 1 to `count`.
  Holdout with_fold(std::int64_t number, std::int64_t count) const;
  /// Throws if a member is out of its range, or if the members do not fit each other.
  void check() const;

  bool operator==(const Holdout&) const = default;
};

}  // namespace weft
