// The keys `features` and `labels`, in a job's file and a site's.

#pragma once

#include <string>
#include <weft/files.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// What `keys` has under `kind`, "features" or "labels": a file, or a table with a file for each
/// name. Throws if the key is missing.
NamedFiles read_array_files(const Setting& keys, const std::string& kind);

/// The line that says the same, wherever it is put. Empty for no files.
std::string array_files_to_toml(const std::string& kind, const NamedFiles& files);

/// The paths, with commas between them.
std::string list_paths(const NamedFiles& files);

}  // namespace weft::job
