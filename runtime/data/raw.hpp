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

  /// A kind that takes long over it throws once `stop` asks.
  virtual Summary summarize(const Recipe& recipe, const Holdout& holdout, Reader reader,
                            const std::stop_token& stop) const = 0;
  virtual RowSource prepare(const Fitted& fitted, bool with_labels, Reader reader) const = 0;
  /// For each prepared row, what it holds in the column `group`.
  virtual std::vector<std::string> groups(const std::string& group, Reader reader) const = 0;
  /// For each prepared row, a hash of what it holds: no position, and nothing of another row.
  virtual std::vector<std::uint64_t> row_hashes(const Recipe& /*recipe*/, Reader /*reader*/) const {
    return {};
  }
  virtual std::vector<std::string> files() const { return {}; }
};

std::shared_ptr<const Raw> load_table(const std::filesystem::path& file, const FileFormat& format);
std::shared_ptr<const Raw> load_text(const std::filesystem::path& file, const FileFormat& format);
std::shared_ptr<const Raw> load_images(const std::filesystem::path& source,
                                       const FileFormat& format);

/// Throws unless each part is within its range.
void check_images(const ImageRecipe& recipe);

/// "table", "text" or "set of images".
std::string_view name_of(DataKind kind);
/// Throws unless the data is of the recipe's kind.
const Raw& raw_for(const Recipe& recipe, const RawData& rows);

/// For each of `count` rows, whether it is held out. `raw` is where they came from, or null.
std::vector<bool> held_out(const Holdout& holdout, std::int64_t count, const Raw* raw,
                           Reader reader);
/// The same for the rows that a recipe makes of raw data.
inline std::vector<bool> held_out(const Holdout& holdout, const Raw& raw, const Recipe& /*recipe*/,
                                  Reader reader) {
  return held_out(holdout, raw.size(), &raw, reader);
}

struct Split {
  RowSource training;
  std::optional<RowSource> held;  ///< If a fraction above 0 was asked for.
  /// Changes when the rows do, and not with their order unless that decides the holdout. Empty for
  /// rows that a callback makes.
  std::string digest;
};
Split split(const RowSource& rows, const Holdout& holdout, const Raw* raw, Reader reader);

}  // namespace weft::data
