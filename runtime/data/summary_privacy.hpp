#pragma once

// What a site leaves out of the summary that it sends.

#include <cstdint>
#include <stop_token>
#include <string_view>

#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// Stands for each character of a text that was withheld: U+FFFD, the replacement character.
inline constexpr std::string_view rare_character = "\xEF\xBF\xBD";

/// Computes the summary that a site sends to a peer. If `min_rows` is above 1, it omits columns
/// that look like names or ids, and anything that is based on fewer than `min_rows` rows (or
/// groups, if the holdout has a group).
Summary summarize_for_peer(const Raw& raw, const Recipe& recipe, const Holdout& holdout,
                           std::int64_t min_rows, const std::stop_token& stop);

}  // namespace weft::data
