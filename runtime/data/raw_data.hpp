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

/// Who will see the error messages about some data, which decides how much they may reveal.
enum class Reader : std::uint8_t {
  owner,
  peer,  ///< Is told lines and columns, but not the file's path or a cell's contents.
};

/// Rows, divided by a holdout.
struct Split {
  RowSource training;
  std::optional<RowSource> held;  ///< The holdout rows, if the holdout's fraction is above 0.
  /// A hash that changes when the rows change. It ignores their order, unless the order decides the
  /// holdout. Empty for rows that a callback makes.
  std::string digest;
  /// For each row of `training` and of `held`, a number for its group. Empty without a `group`.
  std::vector<std::int64_t> training_groups;
  std::vector<std::int64_t> held_groups;
};

/// The names of the columns that a job uses at one site. There is at most one group.
struct ChosenColumns {
  std::vector<std::string> label;
  std::vector<std::string> features;
  std::vector<std::string> group;
};

/// The interface behind RawData, implemented for tables, texts and images. A recipe that is passed
/// to it must be of the same kind.
class Raw {
 public:
  Raw() = default;
  Raw(const Raw&) = delete;
  Raw& operator=(const Raw&) = delete;
  virtual ~Raw() = default;

  virtual DataKind kind() const = 0;
  virtual bool has_masks() const { return false; }
  virtual std::int64_t size() const = 0;
  virtual std::shared_ptr<const Raw> share(const Shard& shard) const = 0;

  /// The columns that the recipe and the holdout use. Reads no row.
  virtual ChosenColumns chosen_columns(const Recipe& recipe, const Holdout& holdout) const;

  /// Computes the statistics for the survey. A slow implementation throws once `stop` is requested.
  virtual Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                            const std::stop_token& stop) const = 0;
  /// Like summarize for a peer, but withholds each column that looks like names or ids.
  virtual Summary summarize_without_ids(const Recipe& recipe, const Holdout& holdout,
                                        const std::stop_token& stop) const {
    return summarize(recipe, holdout, Reader::peer, stop);
  }

  /// Encodes the rows as a model's inputs, using the preparation's statistics.
  virtual RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const = 0;
  /// Prepares the rows with their labels, and splits them into training and holdout rows.
  virtual Split split(const Fitted& fitted, const Holdout& holdout, Reader reader) const;
  /// Checks for data drift. Returns the reason if the rows differ too much from the surveyed data
  /// to be trained on with this preparation. The reason names the column but no value, and is based
  /// on at least `min_rows` rows or groups. Data that was surveyed for the preparation always
  /// passes.
  virtual std::optional<std::string> misfit(const Fitted& /*fitted*/, const Holdout& /*holdout*/,
                                            std::int64_t /*min_rows*/) const {
    return {};
  }

  /// For each prepared row, its value in the column `group`.
  virtual std::vector<std::string> groups(const std::string& group, Reader reader) const = 0;
  /// For each prepared row, a hash of its features. It does not depend on the label, the row's
  /// position or any other row.
  virtual std::vector<std::uint64_t> row_hashes(const Recipe& recipe, Reader reader) const = 0;
  /// For each prepared row, a hash of its label. Empty if the label is part of the features.
  virtual std::vector<std::uint64_t> label_hashes(const Recipe& /*recipe*/,
                                                  Reader /*reader*/) const {
    return {};
  }
  /// These two identify the rows in a predictions file: by image name, or by table row number.
  virtual std::vector<std::string> files() const { return {}; }
  virtual std::vector<std::int64_t> row_numbers() const { return {}; }
};

std::shared_ptr<const Raw> load_table(const std::filesystem::path& file, const FileFormat& format,
                                      const Shard& shard = {});
std::shared_ptr<const Raw> load_text(const std::filesystem::path& file, const FileFormat& format,
                                     const Shard& shard = {});
std::shared_ptr<const Raw> load_images(const std::filesystem::path& source,
                                       const FileFormat& format);
std::shared_ptr<const Raw> load_masked_images(const std::filesystem::path& source,
                                              const FileFormat& format);

/// Throws unless each of the recipe's settings for images is within its range.
void check_images(const Recipe& recipe);
/// The shape of a batch of images, without the axis of their channels.
Shape mask_shape(const Shape& images);

/// The model's input, if the recipe alone decides it. A table's statistics decide its width.
std::optional<Port> input_of(const Recipe& recipe);
/// No rows, but with the names and the greatest shapes of prepared ones.
Dataset rows_like(const Preparation& preparation);

/// "table", "text" or "set of images".
std::string_view name_of(DataKind kind);
/// Returns the implementation of `rows`. Throws unless the data is of the recipe's kind.
const Raw& raw_for(const Recipe& recipe, const RawData& rows);

/// The bytes that each of `rows` rows of a table takes once it is prepared.
double prepared_row_bytes(const Fitted& fitted, std::int64_t rows);

/// A hash that must be the same on every platform and in every version: holdouts depend on it.
std::uint64_t hash_bytes(std::string_view bytes);

/// For each row of a table, or each image, whether it is held out.
std::vector<bool> held_out(const Holdout& holdout, const Raw& raw, const Recipe& recipe,
                           Reader reader);

/// Like Raw::split, for arrays or a callback's rows. Choosing a holdout makes each row once, to
/// hash it.
Split split(const RowSource& rows, const Holdout& holdout, const std::stop_token& stop = {});

}  // namespace weft::data
