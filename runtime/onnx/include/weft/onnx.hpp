#pragma once

// Models as ONNX files. Link weft::onnx for these. docs/onnx.md lists the ops and the limits.
//
// Each call waits only for the disk, throws an Error if it fails, and is thread-safe.

#include <filesystem>
#include <optional>
#include <weft/plan.hpp>
#include <weft/preparation.hpp>

namespace weft {

/// Reads a model for training and evaluation. Its initialisers become parameters and buffers, by
/// their names. External data must be in the model's folder, or below it.
///
/// Throws if the file is damaged or uses an op or type that Weft lacks. The error names all such
/// ops at once. Logs a warning if the exporter has lost the weights' names, or has fixed the batch
/// size.
Plan load_onnx(const std::filesystem::path& file);

/// Writes what `model` computes in evaluation mode, with its weights, and replaces the file
/// atomically. `preparation` goes into the file's metadata, and defaults to the one in the model's
/// ModelInfo. Throws if both exist and differ. The ONNX graph does not apply the preparation: it
/// takes rows that are already prepared.
void save_onnx(const std::filesystem::path& file, const Plan& model,
               const std::optional<Preparation>& preparation = {});

/// The preparation that save_onnx wrote into a file, if any.
std::optional<Preparation> load_onnx_preparation(const std::filesystem::path& file);

}  // namespace weft
