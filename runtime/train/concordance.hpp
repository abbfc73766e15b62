#pragma once

// Harrell's concordance index.

#include <cstdint>
#include <span>
#include <vector>
#include <weft/training.hpp>

namespace weft::detail {

struct SurvivalRow {
  double risk = 0;
  double time = 0;
  bool has_event = false;
};

/// Counts each row's comparable and concordant pairs, in O(n log n). Two rows are comparable if one
/// has its event before the other's time, or at the time when the other is censored. They are
/// concordant if that row has the higher risk, and equal risks count half. `groups` has each row's
/// group, or is empty. Gives no pairs if a risk or a time is NaN.
Evaluation::Ratio concordance_of(const std::vector<SurvivalRow>& rows,
                                 std::span<const std::int64_t> groups);

}  // namespace weft::detail
