#pragma once

// When the evaluated rows change during a run, or on a resume, the best round's scores are of rows
// that are gone. Its model is then scored again, so that later rounds are compared with it fairly.

#include <optional>

#include "actors/job/folder/run_folder.hpp"
#include "actors/job/run/participants.hpp"

namespace weft::job {

/// For RunFolder::set_rescorer. The arguments must outlive each call of the result.
Rescorer federated_rescorer(const JobConfig& job, const std::optional<RowSource>& test_rows,
                            Participants& participants, const RunControl& control);

/// The same for a parallel run that resumes with the files `now`. Its driver may have no room for
/// the model, so the scores on changed rows are dropped.
Rescorer parallel_rescorer(const Digests& before, const Digests& now, const RunControl& control);

}  // namespace weft::job
