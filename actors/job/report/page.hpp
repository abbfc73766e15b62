#pragma once

#include <string>
#include <vector>

#include "actors/job/report/html.hpp"
#include "actors/job/report/reported_run.hpp"

namespace weft::job {

/// The main metrics, with a column for each run and the runs' names at the top.
Rows overview(const std::vector<ReportedRun>& runs);

/// One HTML file for one run or more, with no script and no link to anything outside.
std::string report_page(const std::vector<ReportedRun>& runs);

/// Replaces the file atomically, by renaming a temporary file.
void write_atomically(const std::filesystem::path& file, const std::string& text);

}  // namespace weft::job
