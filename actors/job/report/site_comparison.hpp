#pragma once

#include <string>

#include "actors/job/report/results.hpp"

namespace weft::job {

/// The section of a report that answers "did federating help, and whom?": each site's main metrics
/// and their intervals, beside those of its baselines. Empty if there are no sites to compare. With
/// `suggests_baselines`, a run without them is told how to get them.
std::string site_comparison(const Results& results, bool suggests_baselines);

}  // namespace weft::job
