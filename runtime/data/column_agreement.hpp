#pragma once

// Whether sites mean the same by a column: the same unit, and the same spelling of its categories.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/data/summary.hpp"

namespace weft::data {

/// The fewest rows whose statistics are compared. Fewer may differ from the rest by chance.
inline constexpr std::int64_t least_rows_compared = 5;

/// One column's summary at each site, by the site's name.
using ColumnBySite = std::map<std::string, const Column*>;

/// Compares a column across sites. Throws, naming two sites, if they clearly disagree. Returns a
/// warning if they differ in a way that may be harmless. A label gets no warning for having
/// different classes at different sites, since that is normal.
std::optional<std::string> check_agreement(const ColumnBySite& sites, bool is_label);

/// Whether numbers with that root mean square are too small to be in the unit of `all`.
bool is_far_smaller(double root_mean_square, const Column& all);
/// Whether some site's numbers are within a factor of 2 of is_far_smaller, so that a later check of
/// all that site's rows might fail.
bool has_small_site(const ColumnBySite& sites, const Column& all);

/// Finds a category in each list such that the two are spellings of the same thing, like "Y" and
/// "yes".
std::optional<std::pair<std::string, std::string>> respelled(
    const std::vector<std::string>& some, const std::vector<std::string>& others);

/// Whether the two classes are 0 and 1, no and yes, or false and true, in that order and in any
/// letter case.
bool are_plainly_negative_and_positive(const std::string& first, const std::string& second);

}  // namespace weft::data
