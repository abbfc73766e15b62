#pragma once

// The sentences that go with a table of metrics.

#include <string>
#include <vector>
#include <weft/evaluation.hpp>

namespace weft::job {

inline constexpr const char* approximate_note =
    "~ marks a value that is estimated from binned scores, or lacks rows that a site has withheld.";

/// What was withheld, and what the concordance over several sites means.
inline std::vector<std::string> evaluation_notes(const Evaluation& evaluation) {
  std::vector<std::string> notes = withheld(evaluation);
  if (find_estimate(estimates(evaluation), "within_site_concordance")) {
    notes.emplace_back(
        "The figure for all sites is the within-site concordance: it compares only pairs of rows "
        "at the same site.");
  }
  return notes;
}

}  // namespace weft::job
