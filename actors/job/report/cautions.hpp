#pragma once

#include <string>

#include "actors/job/report/reported_run.hpp"

namespace weft::job {

/// What a reader must know before trusting a report's figures, as HTML: sites that missed rounds or
/// were not evaluated, rows that were withheld, and a model that gives only one class. Empty if
/// there is nothing of the kind.
std::string cautions(const ReportedRun& run);

}  // namespace weft::job
