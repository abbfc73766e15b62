#pragma once

// The files that `weft predict` and `weft evaluate` are given for a model's inputs and outputs.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>
#include <weft/files.hpp>
#include <weft/model_info.hpp>

namespace weft::job {

/// These two go by the file's name.
bool is_npy(const std::filesystem::path& file);
bool is_table(const std::filesystem::path& file);

/// The ports' names in quotes, with commas between them.
std::string port_names(const std::vector<Port>& ports);

/// Parses NAME=FILE arguments into a file for each port. A single FILE without a name is stored
/// under "". Only a port's name counts as NAME, so a path may contain '='.
NamedFiles files_by_port(const std::vector<std::string>& arguments, const std::vector<Port>& ports,
                         std::string_view role);

/// The file of each of the model's inputs. A single file is stored under "features".
NamedFiles input_files(const std::vector<std::string>& arguments, const Plan& model,
                       const ModelInfo& info);

}  // namespace weft::job
