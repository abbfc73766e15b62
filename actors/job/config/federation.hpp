#pragma once

// A job's [federation] and [coordinator] tables.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

std::shared_ptr<Strategy> read_strategy(const Setting& setting);

/// After [simulate] has been read.
void read_federation(const Setting& table, JobConfig& job);
void read_coordinator(const Setting& table, JobConfig& job);

/// The [privacy] table.
void read_privacy(const Setting& table, JobConfig& job);

}  // namespace weft::job
