#pragma once

// The parts of a report that show how training went. Those that give HTML give nothing if they have
// nothing to show.

#include <string>
#include <utility>
#include <vector>

#include "actors/job/folder/history.hpp"

namespace weft::job {

/// The last round's metrics and the run's totals, as names and plain text. Every run gives the same
/// names, with no text for a figure that it lacks.
std::vector<std::pair<std::string, std::string>> training_figures(const History& run);
/// The charts by round. `best_round` is marked unless it is 0.
std::string training_curves(const std::vector<const History*>& runs, std::int64_t best_round);
/// Each site's time and bytes by round, and its dropouts.
std::string site_rows(const History& run);
/// The dropouts of a parallel run.
std::string lost_nodes(const History& run);

}  // namespace weft::job
