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

/// Fewer rows may differ from the rest by chance.
inline constexpr std::int64_t least_rows_compared = 5;

/// One column, by site.
using ColumnBySite = std::map<std::string, const Column*>;

/// Throws, naming two sites, if they plainly disagree. Returns a doubt that may be innocent, if
/// any. Sites may well have different classes, so for a label that is no doubt.
std::optional<std::string> check_agreement(const ColumnBySite& sites, bool is_label);

/// Whether numbers with that root mean square are too small to be in the unit of `all`.
bool is_far_smaller(double root_mean_square, const Column& all);
/// Whether a site comes near enough to that for a later test of all its rows to say so.
bool has_small_site(const ColumnBySite& sites, const Column& all);

/// A category of each list that is the other in another spelling, as "Y" is "yes".
std::optional<std::pair<std::string, std::string>> respelled(
    const std::vector<std::string>& some, const std::vector<std::string>& others);

/// Whether they are 0 and 1, no and yes, or false and true, in that order and in any letter case.
bool are_plainly_negative_and_positive(const std::string& first, const std::string& second);

}  // namespace weft::data
