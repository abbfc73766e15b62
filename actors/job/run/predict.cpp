#include <fmt/format.h>

#include <weft/files.hpp>
#include <weft/training.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/raw_data.hpp"
#include "actors/job/folder/saved_model.hpp"

namespace weft::job {
namespace {

bool is_npy(const std::filesystem::path& file) {
  const std::string name = lower_case(file.string());
  return name.ends_with(".npy") || name.ends_with(".npy.gz");
}

bool is_table(const std::filesystem::path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".csv" || extension == ".tsv";
}

SavedPrediction save_scores(const std::filesystem::path& file, const Tensor& output) {
  save_npy(file, output);
  return {file, output};
}

SavedPrediction predict_raw(const Plan& model, const Preparation& preparation,
                            const PredictionFiles& files) {
  const Recipe& recipe = preparation.recipe();
  if (recipe.kind == DataKind::text && !is_npy(files.out)) {
    throw Error("the scores of a text are an array, so --out must end in .npy");
  }
  FileFormat format = files.format;
  format.column = column_of(format.column);
  const RawData raw = RawData::load(recipe.kind, files.input, format);
  const RowSource rows = preparation.source(raw, false);
  if (rows.size() == 0) {
    throw Error(fmt::format("{} is shorter than one row of {}", files.input.string(),
                            counted(recipe.context, "character")));
  }
  const Tensor output = predict(model, rows);
  if (is_npy(files.out)) return save_scores(files.out, output);
  preparation.save_predictions(files.out, output, raw);
  return {files.out, output, true};
}

SavedPrediction predict_array(const Plan& model, const PredictionFiles& files) {
  const std::string input = files.input.string();
  std::error_code ignored;
  if (is_table(files.input) || std::filesystem::is_directory(files.input, ignored)) {
    throw Error(fmt::format("{} has no preparation that makes rows of {}, so it takes an array",
                            files.model.string(), input));
  }
  const Tensor rows = load_tensor(files.input);
  if (is_table(files.out)) {
    throw Error("the scores of an array are an array, so --out must end in .npy");
  }
  return save_scores(files.out, in_context(input + " does not fit the model",
                                           [&] { return predict(model, rows); }));
}

}  // namespace

}  // namespace weft::job

std::vector<weft::SavedPrediction> weft::predict_files(const PredictionFiles& files) {
  using namespace job;
  for (const auto& source : {files.model, files.input}) {
    std::error_code ignored;
    if (std::filesystem::equivalent(source, files.out, ignored)) {
      throw Error(fmt::format("--out would replace {}; choose another file", source.string()));
    }
  }
  const auto [model, info] = load_usable_model(files.model);
  if (info.preparation && !is_npy(files.input)) {
    return {predict_raw(model, *info.preparation, files)};
  }
  return {predict_array(model, files)};
}
