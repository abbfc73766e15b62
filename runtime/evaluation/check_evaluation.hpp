#pragma once

#include <cstdint>
#include <weft/training.hpp>

namespace weft::detail {

/// The limits of one site's evaluation. The counts are small enough that those of millions of
/// sites can be added up.
inline constexpr std::int64_t max_site_count = std::int64_t{1} << 40;
inline constexpr std::size_t max_site_bins = 65'536;
/// No bin's mean or deviation is further from 0, so that sums of their squares stay finite.
inline constexpr double max_binned_score = 1e30;

/// Throws unless an evaluation from a peer or a file is one that the functions of
/// <weft/evaluation.hpp> can take: every metric and count is in its range, the counts are at most
/// `max_count`, and they fit each other. NaN metrics pass, since a model that has diverged gives
/// them.
void check_evaluation(const Evaluation& evaluation, std::int64_t max_count = max_site_count);

}  // namespace weft::detail
