#pragma once

// Whole safetensors files, with the metadata that Weft adds.

#include <filesystem>
#include <string>
#include <weft/tensor.hpp>

#include "runtime/data/formats.hpp"

namespace weft::data {

/// Each is empty if the file has none.
struct Metadata {
  std::string preparation;  ///< As JSON.
  std::string checksum;     ///< Of a served model's weights.
};

/// Replaces the file in one step.
void write_safetensors(const std::filesystem::path& file, const Weights& weights,
                       const Metadata& metadata = {});
Metadata read_safetensors_metadata(Input& input);

}  // namespace weft::data
