#pragma once

#include <weft/training.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

optim::Options read_optimizer(const Setting& table);

/// Sets the optimiser, the clipping and the learning rate's schedule from a job's [train] table.
void read_optimization(const Setting& train, std::int64_t rounds, TrainingConfig& config);

}  // namespace weft::job
