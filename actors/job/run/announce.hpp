// The messages with which a run says what it trains, and what went wrong in a round.
#pragma once

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

void announce_preparation(const JobConfig& job, const RunControl& control);

/// Reports how many weights are trained, over how many sites, and which weights are not trained.
void announce_training(const JobConfig& job, const Plan& model, std::int64_t sites,
                       const RunControl& control);

void announce_stages(const std::vector<ParallelStage>& stages, const Plan& model,
                     const RunControl& control);
void warn_about_round(const RoundResult& round, const RunControl& control);

}  // namespace weft::job
