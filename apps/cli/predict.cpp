#include <fmt/format.h>

#include <weft/files.hpp>
#include <weft/training.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/errors.hpp"
#include "apps/cli/raw.hpp"
#include "apps/cli/saved_model.hpp"
#include "apps/cli/text.hpp"

namespace weft::cli {
namespace {

bool is_npy(const std::filesystem::path& file) {
  const std::string name = lower_case(file.string());
  return name.ends_with(".npy") || name.ends_with(".npy.gz");
}

bool is_table(const std::filesystem::path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".csv" || extension == ".tsv";
}

void save_scores(const std::filesystem::path& file, const Tensor& output) {
  save_npy(file, output);
  say(fmt::format("wrote {} {} to {}", to_string(output.dtype()), to_string(output.shape()),
                  file.string()));
}

void predict_raw(const Plan& model, const Preparation& preparation,
                 const PredictArguments& arguments) {
  const Recipe& recipe = preparation.recipe();
  if (recipe.kind == DataKind::text && !is_npy(arguments.out)) {
    throw Error("the scores of a text are an array, so --out must end in .npy");
  }
  FileFormat format = arguments.format;
  format.column = column_of(format.column);
  const RawData raw = RawData::load(recipe.kind, arguments.input, format);
  const RowSource rows = preparation.source(raw, false);
  if (rows.size() == 0) {
    throw Error(fmt::format("{} is shorter than one row of {}", arguments.input.string(),
                            counted(recipe.context, "character")));
  }
  const Tensor output = predict(model, rows);
  if (is_npy(arguments.out)) {
    save_scores(arguments.out, output);
    return;
  }
  preparation.save_predictions(arguments.out, output, raw);
  say(fmt::format("wrote {} to {}", counted(output.size(0), "prediction"), arguments.out.string()));
}

void predict_array(const Plan& model, const PredictArguments& arguments) {
  const std::string input = arguments.input.string();
  std::error_code ignored;
  if (is_table(arguments.input) || std::filesystem::is_directory(arguments.input, ignored)) {
    throw Error(fmt::format("{} has no preparation that makes rows of {}, so it takes an array",
                            arguments.model.string(), input));
  }
  const Tensor rows = load_tensor(arguments.input);
  if (is_table(arguments.out)) {
    throw Error("the scores of an array are an array, so --out must end in .npy");
  }
  save_scores(arguments.out,
              in_context(input + " does not fit the model", [&] { return predict(model, rows); }));
}

}  // namespace

void run_predict(const PredictArguments& arguments) {
  for (const auto& source : {arguments.model, arguments.input}) {
    std::error_code ignored;
    if (std::filesystem::equivalent(source, arguments.out, ignored)) {
      throw Error(fmt::format("--out would replace {}; choose another file", source.string()));
    }
  }
  const auto [model, info] = load_usable_model(arguments.model);
  if (info.preparation && !is_npy(arguments.input)) {
    predict_raw(model, *info.preparation, arguments);
  } else {
    predict_array(model, arguments);
  }
}

}  // namespace weft::cli
