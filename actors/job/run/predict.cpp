#include <fmt/format.h>

#include <weft/files.hpp>
#include <weft/training.hpp>

#include <algorithm>
#include <ranges>
#include <set>
#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/array_files.hpp"
#include "actors/job/config/raw_data.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "actors/job/run/model_inputs.hpp"
#include "actors/job/run/predict_masks.hpp"
#include "actors/job/run/predict_text.hpp"

namespace weft::job {
namespace {

bool is_safetensors(const std::filesystem::path& file) {
  return lower_case(file.extension().string()) == ".safetensors";
}

/// Those that predict_outputs gives, or all if it will refuse the model.
std::vector<Port> predicted_ports(const Plan& model) {
  std::vector<Port> ports = model.outputs();
  std::erase_if(ports,
                [](const Port& port) { return port.shape.rank() == 0 || port.shape[0] != batch; });
  return ports.empty() ? model.outputs() : ports;
}

/// If the model `makes_masks`, those of its first output go to a single file or folder.
NamedFiles output_files(const PredictionFiles& files, const Plan& model, bool makes_masks) {
  const std::vector<Port> ports = predicted_ports(model);
  const NamedFiles outputs = files_by_port(files.outputs, ports, "output");
  const auto alone = outputs.find("");
  if (alone == outputs.end() || ports.size() == 1 ||
      (makes_masks && !is_safetensors(alone->second))) {
    return alone == outputs.end() ? outputs : NamedFiles{{ports[0].name, alone->second}};
  }
  if (!is_safetensors(alone->second)) {
    throw Error(fmt::format(
        "the model gives {}; --out must end in .safetensors to hold all, or be NAME=FILE for each "
        "that you want",
        port_names(ports)));
  }
  NamedFiles all;
  for (const Port& port : ports) all.emplace(port.name, alone->second);
  return all;
}

void check_replaces_nothing(const NamedFiles& outputs, NamedFiles sources,
                            const std::filesystem::path& model) {
  sources.emplace("", model);
  std::set<std::filesystem::path> written;
  for (const auto& [name, file] : outputs) {
    for (const auto& [own, source] : sources) {
      std::error_code ignored;
      if (!std::filesystem::equivalent(source, file, ignored)) continue;
      throw Error(fmt::format("--out would replace {}; choose another file", source.string()));
    }
    const bool is_new = written.insert(std::filesystem::absolute(file).lexically_normal()).second;
    if (is_new || is_safetensors(file)) continue;
    throw Error(fmt::format("{} can hold only one output", file.string()));
  }
}

/// Saves each of the wanted outputs as an array.
std::vector<SavedPrediction> save_arrays(const NamedTensors& outputs, const NamedFiles& files) {
  std::vector<SavedPrediction> saved;
  std::map<std::filesystem::path, NamedTensors> bundles;
  for (const auto& [name, file] : files) {
    if (is_safetensors(file)) {
      bundles[std::filesystem::absolute(file).lexically_normal()].emplace(name, outputs.at(name));
    } else {
      save_npy(file, outputs.at(name));
    }
    saved.push_back({file, outputs.size() == 1 ? "" : name, outputs.at(name)});
  }
  for (const auto& [file, tensors] : bundles) save_weights(file, tensors);
  return saved;
}

/// Predicts on raw data. The first output is the one that the label was prepared for, so it alone
/// can become a table.
std::vector<SavedPrediction> predict_raw(const Plan& model, Preparation preparation,
                                         const std::filesystem::path& input, FileFormat format,
                                         NamedFiles files) {
  const Recipe recipe = preparation.recipe();
  const bool is_characters = recipe.kind == DataKind::text && !recipe.text.tokenizer;
  const std::string first = predicted_ports(model)[0].name;
  format.column = column_of(format.column);
  if (recipe.task == Task::segmentation) {
    const std::filesystem::path& out = files.begin()->second;
    if (files.size() > 1 || !files.contains(first))
      throw Error("only the first output makes masks");
    return {{.file = out, .masks = predict_masks(model, preparation, input, format, out)}};
  }
  std::optional<std::filesystem::path> table;
  for (const auto& [name, file] : files) {
    if (is_npy(file) || is_safetensors(file)) continue;
    if (is_characters || name != first) {
      throw Error(fmt::format("the scores of {} are an array, so --out must end in .npy",
                              name == first ? "a text" : quote(name)));
    }
    table = file;
  }

  std::optional<Texts> texts;
  if (recipe.text.tokenizer) {
    preparation = texts.emplace(load_texts(preparation, input, format)).preparation;
    if (recipe.predicts_next_token() && table && files.size() == 1) {
      return {{*table, "", predict_next_tokens(model, *texts, *table), true}};
    }
    const auto is_by_token = [&](const Port& port) { return port.shape.has_named_length(); };
    if (std::ranges::any_of(predicted_ports(model), is_by_token)) {
      preparation = with_one_length(preparation);
    }
  }
  const RawData raw = texts ? texts->rows : RawData::load(recipe.kind, input, format);
  const RowSource rows = preparation.source(raw, false);
  if (rows.size() == 0) {
    throw Error(fmt::format("{} is shorter than one row of {}", input.string(),
                            counted(recipe.context, "character")));
  }
  const NamedTensors outputs = predict_outputs(model, rows);
  if (table) {
    preparation.save_predictions(*table, outputs.at(first), raw);
    files.erase(first);
  }
  std::vector<SavedPrediction> saved = save_arrays(outputs, files);
  if (table) saved.insert(saved.begin(), {*table, "", outputs.at(first), true});
  return saved;
}

std::vector<SavedPrediction> predict_arrays(const Plan& model, const std::filesystem::path& path,
                                            const NamedFiles& inputs, const NamedFiles& outputs) {
  NamedTensors tensors;
  for (const auto& [name, file] : inputs) {
    std::error_code ignored;
    if (is_table(file) || std::filesystem::is_directory(file, ignored)) {
      throw Error(fmt::format("{} has no preparation that makes rows of {}, so it takes an array",
                              path.string(), file.string()));
    }
    tensors.emplace(name, load_tensor(file));
  }
  if (std::ranges::any_of(std::views::values(outputs), is_table)) {
    throw Error("the scores of an array are an array, so --out must end in .npy");
  }
  return save_arrays(in_context(list_paths(inputs) + " does not fit the model",
                                [&] { return predict_outputs(model, Dataset(tensors)); }),
                     outputs);
}

}  // namespace
}  // namespace weft::job

std::vector<weft::SavedPrediction> weft::predict_files(const PredictionFiles& files) {
  using namespace job;
  const auto [model, info] = load_usable_model(files.model);
  const NamedFiles inputs = input_files(files.inputs, model, info);
  const NamedFiles outputs = output_files(
      files, model, info.preparation && info.preparation->recipe().task == Task::segmentation);
  NamedFiles sources = inputs;
  // A run's own weights are a safetensors file too.
  for (const char* name : {weights_name, best_weights_name}) {
    sources.emplace(fmt::format("/{}", name), files.model / name);
  }
  check_replaces_nothing(outputs, sources, files.model);

  const std::filesystem::path& first = inputs.begin()->second;
  if (info.preparation && inputs.size() == 1 && !is_npy(first)) {
    return predict_raw(model, *info.preparation, first, files.format, outputs);
  }
  return predict_arrays(model, files.model, inputs, outputs);
}
