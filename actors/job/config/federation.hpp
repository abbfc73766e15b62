#pragma once

// Reads a job's [federation], [coordinator] and [privacy] tables.

#include "actors/job/config/job_config.hpp"

namespace weft::job {

std::shared_ptr<Strategy> read_strategy(const Setting& setting);

std::chrono::milliseconds read_seconds(const Setting& setting, double least);
/// Reads a list of the addresses that the job connects to.
void read_addresses(const Setting& list, JobConfig& job);

/// Call this after [simulate] has been read, since the number of sites depends on that table.
void read_federation(const Setting& table, JobConfig& job);
void read_coordinator(const Setting& table, JobConfig& job);

/// Reads the [privacy] table. Call this after [data] and [evaluate] have been read.
void read_privacy(const Setting& table, JobConfig& job);

}  // namespace weft::job
