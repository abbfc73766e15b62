// Reads and writes the keys `features` and `labels` of a job file or a site file.

#pragma once

#include <string>
#include <weft/files.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Reads the key `kind` ("features" or "labels") of the table `keys`. Its value is one path, or a
/// table that maps tensor names to paths. Throws if the key is missing.
NamedFiles read_array_files(const Setting& keys, const std::string& kind);

/// The TOML line that lists `files` under the key `kind`. Its paths are absolute, so it works in a
/// file in any folder. Empty if there are no files.
std::string array_files_to_toml(const std::string& kind, const NamedFiles& files);

/// The paths, with commas between them.
std::string list_paths(const NamedFiles& files);

}  // namespace weft::job
