#pragma once

#include <string>

#include "actors/job/report/reported_run.hpp"

namespace weft::job {

/// What protected the sites' rows, what privacy was spent, and what the sites withheld, as HTML.
/// Empty if no site took part.
std::string privacy_section(const ReportedRun& run);

}  // namespace weft::job
