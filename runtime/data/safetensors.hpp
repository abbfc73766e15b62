#pragma once

// Whole safetensors files, which may hold a preparation as JSON in their metadata.

#include <filesystem>
#include <string>
#include <weft/tensor.hpp>

#include "runtime/data/formats.hpp"

namespace weft::data {

/// Replaces the file in one step.
void write_safetensors(const std::filesystem::path& file, const Weights& weights,
                       const std::string& preparation = {});
/// Empty if the file has none.
std::string read_safetensors_preparation(Input& input);

}  // namespace weft::data
