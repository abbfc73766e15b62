#pragma once

// Finds the runs of a comparison that lacked a site, or had other data than the rest.

#include "actors/job/study/comparison.hpp"

namespace weft::job {

/// Fills in the `remarks` of each trial of the federated models.
void add_remarks(Comparison& comparison);

}  // namespace weft::job
