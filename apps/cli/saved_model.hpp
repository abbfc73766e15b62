#pragma once

// Loading a model by its path: a run's folder, a plan, or an ONNX file.

#include <filesystem>
#include <optional>
#include <weft/model_info.hpp>

namespace weft::cli {

/// Whether the name ends in .onnx, in any letter case.
bool is_onnx(const std::filesystem::path& path);

Plan load_model(const std::filesystem::path& path);

struct SavedModel {
  Plan plan;
  /// From the model's own file. For a plan that has none, from the files beside it.
  ModelInfo info;
};

SavedModel load_saved_model(const std::filesystem::path& path);
/// The same, for predictions. Throws if the model has diverged or lacks the sites' personal
/// weights, and says which file to use.
SavedModel load_usable_model(const std::filesystem::path& path);

/// The preparation with which the weights in a safetensors file were trained, if that is known.
std::optional<Preparation> preparation_of_weights(const std::filesystem::path& file);
/// Loads preparation.json in that folder, or beside that file, if there is one.
std::optional<Preparation> load_preparation(const std::filesystem::path& path);

}  // namespace weft::cli
