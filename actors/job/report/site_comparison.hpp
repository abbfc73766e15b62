#pragma once

#include <string>

#include "actors/job/report/results.hpp"

namespace weft::job {

/// The section of a report that answers "did federating help, and whom?": each site's main metrics
/// and their intervals, beside those of its baselines. Empty if there are no sites to compare.
std::string site_comparison(const Results& results);

}  // namespace weft::job
