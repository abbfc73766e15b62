#pragma once

#include <string>
#include <vector>

#include "apps/cli/console.hpp"
#include "apps/cli/report/history.hpp"

namespace weft::cli {

/// The main figures, with a column for each run and the runs' names at the top.
Rows overview(const std::vector<History>& runs);

/// One HTML file for one run or more, with no script and no link to anything outside.
std::string report_page(const std::vector<History>& runs);

/// Replaces the file in one step.
void write_whole(const std::filesystem::path& file, const std::string& text);

}  // namespace weft::cli
