#pragma once

// class_weights = "balanced" and pos_weight = "balanced". For raw data the weights come with the
// preparation. For arrays they are counted here, before round 1.

#include <optional>
#include <weft/checkpoint.hpp>

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// If the job asks for balanced weights on arrays, gives its loss the weights that `resume` has, or
/// else those of its training rows. Throws if the arrays are at real sites, or if a class has no
/// row.
JobConfig with_balanced_weights(JobConfig job, const std::optional<Checkpoint>& resume);

/// Stores the weights that were counted from arrays, so that a resumed run keeps them.
void note_balanced_weights(const JobConfig& job, Checkpoint& checkpoint);

}  // namespace weft::job
