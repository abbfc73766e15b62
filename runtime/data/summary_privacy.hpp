#pragma once

// What a site leaves out of the summary that it sends.

#include <cstdint>
#include <stop_token>
#include <string_view>

#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// Stands for each character of a text that was withheld: U+FFFD, the replacement character.
inline constexpr std::string_view rare_character = "\xEF\xBF\xBD";

/// The summary for a peer. With `min_rows` above 1, it has nothing that fewer rows stand behind, or
/// fewer groups if the holdout has a group, and no column that looks like names or ids.
Summary summarize_for_peer(const Raw& raw, const Recipe& recipe, const Holdout& holdout,
                           std::int64_t min_rows, const std::stop_token& stop);

}  // namespace weft::data
