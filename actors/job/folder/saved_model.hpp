#pragma once

// Loading a model by its path: a run's folder, a plan, or an ONNX file.

#include <filesystem>
#include <optional>
#include <weft/saved_model.hpp>

namespace weft::job {

/// Whether the name ends in .onnx, in any letter case.
bool is_onnx(const std::filesystem::path& path);

/// As load_usable_model(), but also accepts a model that has diverged or lacks personal weights.
SavedModel load_saved_model(const std::filesystem::path& path, bool is_mapped = false);

/// Like load_model, but a plan's weights stay in its file, as in Plan::map.
Plan map_model(const std::filesystem::path& path);

/// The preparation with which the weights in a safetensors file were trained, if that is known.
std::optional<Preparation> preparation_of_weights(const std::filesystem::path& file);
/// Loads preparation.json, if it exists, from the folder `path` or from beside the file `path`.
std::optional<Preparation> load_preparation(const std::filesystem::path& path);

}  // namespace weft::job
