#pragma once

// Fits a job's loss to its model and its data.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// Reads the job's [data] as the loss needs it. `top` is the job file's top-level table.
Recipe read_recipe_for_loss(const Setting& top);

/// Sets the loss of a job whose model is built, and what follows from the loss. Throws if the
/// model's output does not suit the loss or the labels.
void set_loss(const Setting& train, JobConfig& job);

/// Throws if the loss cannot go with the job's other settings, such as its privacy.
void check_loss_settings(const JobConfig& job);

}  // namespace weft::job
