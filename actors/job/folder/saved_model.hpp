#pragma once

// Loading a model by its path: a run's folder, a plan, or an ONNX file.

#include <filesystem>
#include <optional>
#include <weft/saved_model.hpp>

namespace weft::job {

/// Whether the name ends in .onnx, in any letter case.
bool is_onnx(const std::filesystem::path& path);

/// As load_usable_model, but it refuses no model.
SavedModel load_saved_model(const std::filesystem::path& path);

/// The preparation with which the weights in a safetensors file were trained, if that is known.
std::optional<Preparation> preparation_of_weights(const std::filesystem::path& file);
/// Loads preparation.json in that folder, or beside that file, if there is one.
std::optional<Preparation> load_preparation(const std::filesystem::path& path);

}  // namespace weft::job
