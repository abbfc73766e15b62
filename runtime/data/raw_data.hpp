#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "runtime/data/summary.hpp"

namespace weft::data {

/// Who may read the errors about some data.
enum class Reader : std::uint8_t {
  owner,
  peer,  ///< Is told lines and columns, but not the file's path or what a cell holds.
};

/// Rows, divided by a holdout.
struct Split {
  RowSource training;
  std::optional<RowSource> held;  ///< If a fraction above 0 was asked for.
  /// Changes when the rows do, and not with their order unless that decides the holdout. Empty for
  /// rows that a callback makes.
  std::string digest;
  /// For each row of `training` and of `held`, a number for its group. Empty without a `group`.
  std::vector<std::int64_t> training_groups;
  std::vector<std::int64_t> held_groups;
};

/// The names of the columns that a job uses at one site. There is at most one label and one group.
struct ChosenColumns {
  std::vector<std::string> label;
  std::vector<std::string> features;
  std::vector<std::string> group;
};

/// One kind of raw data. A recipe that it is given must be of its kind.
class Raw {
 public:
  Raw() = default;
  Raw(const Raw&) = delete;
  Raw& operator=(const Raw&) = delete;
  virtual ~Raw() = default;

  virtual DataKind kind() const = 0;
  virtual std::int64_t size() const = 0;
  virtual std::shared_ptr<const Raw> share(const Shard& shard) const = 0;

  /// Reads no row.
  virtual ChosenColumns chosen_columns(const Recipe& recipe, const Holdout& holdout) const;

  /// A kind that takes long over it throws once `stop` asks.
  virtual Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                            const std::stop_token& stop) const = 0;
  /// The same for a peer, with each column that looks like names or ids withheld.
  virtual Summary summarize_without_ids(const Recipe& recipe, const Holdout& holdout,
                                        const std::stop_token& stop) const {
    return summarize(recipe, holdout, Reader::peer, stop);
  }

  virtual RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const = 0;
  /// Prepares the rows with their labels, and divides them.
  virtual Split split(const Fitted& fitted, const Holdout& holdout, Reader reader) const;
  /// Why rows that can be prepared must still not be trained on with that preparation, if so. It
  /// names the column and no value, and rests on at least `min_rows` rows or groups. Data that was
  /// surveyed for the preparation always fits.
  virtual std::optional<std::string> misfit(const Fitted& /*fitted*/, const Holdout& /*holdout*/,
                                            std::int64_t /*min_rows*/) const {
    return {};
  }

  /// For each prepared row, what it holds in the column `group`.
  virtual std::vector<std::string> groups(const std::string& group, Reader reader) const = 0;
  /// For each prepared row, a hash of its features: no label, no position, and nothing of another
  /// row.
  virtual std::vector<std::uint64_t> row_hashes(const Recipe& recipe, Reader reader) const = 0;
  /// The same of its label, if that is not part of the features.
  virtual std::vector<std::uint64_t> label_hashes(const Recipe& /*recipe*/,
                                                  Reader /*reader*/) const {
    return {};
  }
  /// What tells each prediction's row to a person: an image's name, or a table's row number.
  virtual std::vector<std::string> files() const { return {}; }
  virtual std::vector<std::int64_t> row_numbers() const { return {}; }
};

std::shared_ptr<const Raw> load_table(const std::filesystem::path& file, const FileFormat& format,
                                      const Shard& shard = {});
std::shared_ptr<const Raw> load_text(const std::filesystem::path& file, const FileFormat& format,
                                     const Shard& shard = {});
std::shared_ptr<const Raw> load_images(const std::filesystem::path& source,
                                       const FileFormat& format);

/// Throws unless each part is within its range.
void check_images(const ImageRecipe& recipe);

/// "table", "text" or "set of images".
std::string_view name_of(DataKind kind);
/// Throws unless the data is of the recipe's kind.
const Raw& raw_for(const Recipe& recipe, const RawData& rows);

/// The bytes that each of `rows` rows of a table takes once it is prepared.
double prepared_row_bytes(const Fitted& fitted, std::int64_t rows);

/// The same on every platform, and in every version: holdouts depend on it.
std::uint64_t hash_bytes(std::string_view bytes);

/// For each row of a table, or each image, whether it is held out.
std::vector<bool> held_out(const Holdout& holdout, const Raw& raw, const Recipe& recipe,
                           Reader reader);

/// As Raw::split, for arrays or a callback's rows. For a holdout, each row is made once.
Split split(const RowSource& rows, const Holdout& holdout, const std::stop_token& stop = {});

}  // namespace weft::data
