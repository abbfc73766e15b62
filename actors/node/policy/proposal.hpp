#pragma once

#include <weft/approval.hpp>

#include "actors/messages/training.hpp"

namespace weft::actors {

/// The text and fingerprint by which an owner approves a job. Throws if the job's preparation
/// cannot be read.
Proposal proposal(const Install& job);
/// The proposal for a job on raw data together with its survey. It holds for any preparation that
/// the survey gives.
Proposal proposal(const Install& job, const Recipe& recipe);

/// The job's model as it appears in the proposal for a job and its survey.
Plan proposed_model(const Install& job, const Recipe& recipe);

}  // namespace weft::actors
