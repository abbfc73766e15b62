#pragma once

#include <weft/approval.hpp>

#include "actors/messages/training.hpp"

namespace weft::actors {

/// Throws if the preparation cannot be read.
Proposal proposal(const Install& job);
/// Of a job on raw data together with its survey, whatever preparation that gives.
Proposal proposal(const Install& job, const Recipe& recipe);

/// The job's model as that proposal has it.
Plan proposed_model(const Install& job, const Recipe& recipe);

}  // namespace weft::actors
