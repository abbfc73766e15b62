#pragma once

// What is known of raw data without its rows. One site's summary is all that its statistics
// procedure releases, and the sites' pooled summary is what a preparation holds.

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
  few_rows,  ///< Some categories or the statistics, which too few rows stand behind.
  ids,       ///< All of it, since it looks like names, ids or free text.
};

/// What stands behind each part of a column's summary: rows, or distinct groups if the holdout has
/// a group. It never leaves the site.
struct Support {
  std::map<std::string, std::int64_t> categories;
  std::optional<std::int64_t> numbers;  ///< None if every training row has a number.
  std::int64_t gaps = 0;
  std::int64_t gap_rows = 0;  ///< The same in rows.
};

/// Numbers or categories; or neither, if every cell is missing or withheld.
struct Column {
  std::string name;
  std::vector<std::string> categories;
  std::int64_t count = 0;  ///< Of the numbers, in the rows that are not held out.
  double mean = 0;
  double deviation = 0;
  bool gaps = false;  ///< Whether a number is missing in one of those rows.
  Support support;
  Withheld withheld = Withheld::nothing;  ///< Only in a site's own summary.
  /// These two tell a site that the survey saw data like its own, however badly that fits.
  bool empty_at_a_site = false;
  bool varies_by_site = false;

  /// What a number is divided by. Rounding must not make a constant column look varied.
  double scale() const;
  /// How many of the model's inputs it takes.
  std::size_t width() const;
};

struct Summary {
  std::vector<Column> features;  ///< Of images: the channels, unless the recipe normalises them.
  Column label;                  ///< A text has only this, with its characters as the categories.
  /// The number of columns, if they are known only by their positions.
  std::int64_t positions = 0;
  /// Of images: 16 if one of them has that many bits. With 8, as in Weft 0.1, each is rounded to 8.
  std::int64_t bits = 8;
  /// Only in a site's own summary: whether it holds out far more or less than was asked.
  bool skewed_holdout = false;
};

struct Fitted {
  Recipe recipe;
  Summary summary;
};

/// Throws unless the recipe can be followed with that summary.
Preparation make_preparation(Fitted fitted);

/// Joins the summaries of sites, in the order of their names. Throws, naming the sites, where they
/// plainly disagree. Logs a warning where they may, and for what they have withheld.
Preparation pool(const Recipe& recipe, const std::map<std::string, Summary>& sites);

/// The first few of `words`, in quotes.
std::string quote_list(const std::vector<std::string>& words);

// As JSON, in a file and in messages. Readers trust nothing, and throw an Error.
std::string to_json(const Recipe& recipe);
std::string to_json(const Summary& summary);
std::string to_json(const Preparation& preparation);
/// Without `empty_at_a_site` and `varies_by_site`, which change nothing that is computed.
std::string to_fingerprinted_json(const Preparation& preparation);
Recipe read_recipe(std::string_view json);
Summary read_summary(std::string_view json);
Preparation read_preparation(std::string_view json);

}  // namespace weft::data
