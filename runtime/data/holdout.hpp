#pragma once

// What the kinds of raw data share in dividing their rows. raw.hpp declares the rest.

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/data/raw_data.hpp"

namespace weft::data {

/// For each part of the data that has such a hash, whether it is held out.
std::vector<bool> held_by_hashes(const Holdout& holdout, std::vector<std::uint64_t> hashes);

/// For each value, how many of them sort before it. So equal values get equal numbers.
std::vector<std::int64_t> ranks_of(const std::vector<std::string>& values);

/// Whether the share that is held out is further from the one asked for than chance explains.
bool is_skewed(const Holdout& holdout, const std::vector<bool>& held);
/// Logs that of a site, or of this process's rows if `where` is empty.
void warn_of_skew(const std::string& where);

}  // namespace weft::data
