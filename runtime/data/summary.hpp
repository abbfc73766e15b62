#pragma once

// Statistics that describe raw data without its rows. A site's summary is all that the site
// releases in a survey. A preparation holds the merged summary of all sites.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include <weft/preparation.hpp>

namespace weft::data {

inline constexpr std::size_t max_columns = 16'384;
inline constexpr std::size_t max_categories = 1'000;
inline constexpr std::size_t max_category_bytes = 256;
inline constexpr std::size_t max_characters = 65'536;
inline constexpr std::int64_t max_context = 65'536;

/// Why a site has left something out of a column's summary.
enum class Withheld : std::uint8_t {
  nothing,
  few_rows,  ///< Some categories, or the statistics, were based on too few rows.
  ids,       ///< The whole column, since it looks like names, ids or free text.
};

/// How many rows each part of a column's summary is based on, or how many distinct groups if the
/// holdout has a group. These counts never leave the site.
struct Support {
  std::map<std::string, std::int64_t> categories;
  std::optional<std::int64_t> numbers;  ///< None if every training row has a number.
  /// The rows or groups with a missing value.
  std::int64_t gaps = 0;
  std::int64_t gap_rows = 0;  ///< The same, always counted in rows.
  /// If the recipe counts classes: each class's training rows or groups, and all its rows.
  std::map<std::string, std::int64_t> classes_in_training;
  std::map<std::string, std::int64_t> all_class_rows;
  /// The surveys of a cross-validation together reveal each fold's own statistics. So these are the
  /// fewest rows or groups with a number, and with a gap, in any fold that has some.
  std::optional<std::int64_t> numbers_in_a_fold;
  std::optional<std::int64_t> gaps_in_a_fold;
};

/// The summary of one column: either statistics of numbers or a list of categories. It has neither
/// if every cell is missing or withheld.
struct Column {
  std::string name;
  std::vector<std::string> categories;
  std::int64_t count = 0;  ///< How many numbers the training rows have.
  double mean = 0;
  double deviation = 0;
  bool gaps = false;  ///< Whether a number is missing in some training row.
  Support support;
  Withheld withheld = Withheld::nothing;  ///< Only in a site's own summary.
  /// Whether the survey saw a site where this column was mostly empty, or was on a different scale.
  /// A site with such data then passes the drift checks, however badly it fits the merged
  /// statistics.
  bool empty_at_a_site = false;
  bool varies_by_site = false;
  /// Whether the numbers are ISO 8601 dates, counted in days from 1970-01-01T00:00Z.
  bool is_date = false;
  /// For a label, if the recipe counts classes: the training rows of each class.
  std::map<std::string, std::int64_t> class_rows;

  /// The divisor that standardises a number: the deviation, or 1 if the column is constant up to
  /// rounding error.
  double scale() const;
  /// How many input features the column is encoded as.
  std::size_t width() const;
};

struct Summary {
  /// For images: the channels, unless the recipe gives their mean and deviation. Empty for tokens.
  std::vector<Column> features;
  Column label;  ///< A text has only this, with its characters as the categories.
  /// The number of columns if the file has no header, and otherwise 0.
  std::int64_t positions = 0;
  /// For images: 16 if any image has 16 bits per sample. With 8, every image is rounded to 8 bits,
  /// as in Weft 0.1.
  std::int64_t bits = 8;
  /// Only in a site's own summary: whether it holds out far more or less than was asked.
  bool skewed_holdout = false;
  std::vector<Column> more_labels;  ///< For each of the recipe's `more_labels`.

  /// `label`, and then `more_labels`.
  std::vector<const Column*> labels() const;
  std::vector<Column*> labels();
};

/// The contents of a Preparation: a recipe, and the statistics that were fitted for it.
struct Fitted {
  Recipe recipe;
  Summary summary;
};

/// Throws unless the recipe can be followed with that summary.
Preparation make_preparation(Fitted fitted);

/// Merges the sites' summaries, in the order of the sites' names. Throws, naming the sites, if they
/// clearly disagree. Logs warnings for possible disagreements and for withheld statistics.
Preparation pool(const Recipe& recipe, const std::map<std::string, Summary>& sites);

/// The first few of `words`, in quotes.
std::string quote_list(const std::vector<std::string>& words);

// Conversion to and from JSON, for files and messages. The readers validate their input, and throw
// an Error if it is invalid.
std::string to_json(const Recipe& recipe);
std::string to_json(const Summary& summary);
std::string to_json(const Preparation& preparation);
/// The JSON for fingerprints. It omits `empty_at_a_site` and `varies_by_site`, which affect no
/// computed value, and has a tokenizer's own fingerprint in place of the tokenizer.
std::string to_fingerprinted_json(const Preparation& preparation);
std::string to_fingerprinted_json(const Recipe& recipe);
Recipe read_recipe(std::string_view json);
Summary read_summary(std::string_view json);
Preparation read_preparation(std::string_view json);

}  // namespace weft::data
