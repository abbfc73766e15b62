#pragma once

// Holdout helpers that tables, texts and images share. raw_data.hpp declares the rest.

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// Given a content hash for each part of the data, returns whether each part is held out.
std::vector<bool> held_by_hashes(const Holdout& holdout, std::vector<std::uint64_t> hashes);

/// For each row of a table, or each image, its fold, from 1. Empty if the holdout has no folds.
std::vector<std::int64_t> folds_of(const Holdout& holdout, const Raw& raw, const Recipe& recipe,
                                   Reader reader);

/// For each value, how many of them sort before it. So equal values get equal numbers.
std::vector<std::int64_t> ranks_of(const std::vector<std::string>& values);

/// Whether the share that is held out is further from the one asked for than chance explains.
bool is_skewed(const Holdout& holdout, const std::vector<bool>& held);
/// Logs a warning that the holdout is skewed at the site `where`, or in this process if `where` is
/// empty.
void warn_of_skew(const std::string& where);

}  // namespace weft::data
