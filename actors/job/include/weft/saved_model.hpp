// Using a trained model by its path: a run's folder, a plan or an ONNX file.
//
// Link weft::job. Calls compute on the calling thread, throw an Error on failure, and are
// thread-safe.
#pragma once

#include <filesystem>
#include <vector>
#include <weft/model_info.hpp>
#include <weft/raw_data.hpp>

namespace weft {

/// Loads the model, even if its training diverged or it lacks the sites' personal weights.
Plan load_model(const std::filesystem::path& path);

/// A loaded model, and what is recorded about its training.
struct SavedModel {
  Plan plan;
  /// Read from the model's file or, if a plan has no ModelInfo, from the files beside it.
  ModelInfo info;
};

/// Loads a model for prediction. Throws if the model has diverged or lacks the sites' personal
/// weights; the message says which file to use instead.
SavedModel load_usable_model(const std::filesystem::path& path);

/// The arguments of `weft predict`.
struct PredictionFiles {
  std::filesystem::path model;
  /// One file, or NAME=FILE for each of the model's inputs.
  std::vector<std::string> inputs;
  /// One file, or NAME=FILE for each output that is wanted. A .safetensors file gets all of them.
  std::vector<std::string> outputs;
  FileFormat format;  ///< How to parse an input that is a table or a text.
};

/// A model's output, and where it was written.
struct SavedPrediction {
  std::filesystem::path file;
  std::string name;  ///< The output's name, if the model has several.
  Tensor output;
  bool is_table = false;  ///< Whether the file has each row's class or value, and not an array.
  /// For segmentation, how many masks were written to `file` or into it. `output` is then
  /// undefined.
  std::int64_t masks = 0;
};

/// Runs the model on the rows of the inputs, prepared as in training, and saves its outputs.
std::vector<SavedPrediction> predict_files(const PredictionFiles& files);

struct ExportOptions {
  bool merge = true;  ///< Whether LoRA adapters are merged into their layers' weights.
};

/// Writes the model, with its preparation, as one file that needs no other: .onnx, .plan or
/// .safetensors. If `out` ends in a slash, it becomes a folder with the model's LoRA adapter, for
/// PEFT. Throws as load_usable_model() does, and if `out` is a part of a run's folder.
void export_model(const std::filesystem::path& model, const std::filesystem::path& out,
                  const ExportOptions& options = {});

}  // namespace weft
