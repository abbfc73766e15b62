#pragma once

// Whole safetensors files, with the metadata that Weft adds.

#include <filesystem>
#include <string>
#include <weft/tensor.hpp>

#include "runtime/data/formats.hpp"

namespace weft::data {

/// The metadata that Weft stores in a safetensors file. A field is empty if the file lacks it.
struct Metadata {
  std::string preparation;  ///< As JSON.
  std::string checksum;     ///< Of a served model's weights.
};

/// Replaces the file atomically.
void write_safetensors(const std::filesystem::path& file, const Weights& weights,
                       const Metadata& metadata = {});
Metadata read_safetensors_metadata(Input& input);

/// As load_weights, but a floating-point tensor that needs no conversion stays in the file, as in
/// Plan::map.
Weights map_weights(const std::filesystem::path& file);

}  // namespace weft::data
