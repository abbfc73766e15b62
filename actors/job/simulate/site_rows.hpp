#pragma once

// The data of a job's simulated sites, loaded in this process. Errors name the file.

#include <functional>
#include <string>
#include <weft/site.hpp>

#include "actors/job/common/run_control.hpp"
#include "actors/job/config/job_config.hpp"

namespace weft::job {

/// A site's name seeds its random numbers, so the name is the same whether the site runs in this
/// process or in its own.
std::string site_name(const Simulation& simulation, std::int64_t index);

/// Checks the sites' files against the job, and keeps none of their rows.
void check_site_files(const JobConfig& job);

/// Makes the same checks, and calls `use` for each site with what it publishes. For a site's
/// baseline, that is the only site.
void load_site_rows(const JobConfig& job, const RunControl& control,
                    const std::function<void(const std::string& site, PublishedDataset)>& use);

/// What a survey of the sites would find.
Preparation fit_to_sites(const JobConfig& job);

}  // namespace weft::job
