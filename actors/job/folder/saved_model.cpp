#include "actors/job/folder/saved_model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <weft/onnx.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/metrics_file.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/site_states.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Throws if the folder is that of folds or of a sweep.
void refuse_study(const fs::path& folder) {
  const std::optional<PartRecord> study = read_part_record(folder);
  if (!study || study->kind == StudyKind::run) return;
  const auto example = std::ranges::find_if(
      study->parts, [](const std::string& part) { return !part.starts_with("baselines/"); });
  const bool is_sweep = study->kind == StudyKind::sweep;
  throw Error(fmt::format(
      "{} holds {}, which has no single model. Each {} has its own, in a folder such as {}{}",
      folder.string(), is_sweep ? "a sweep" : "a cross-validation", is_sweep ? "run" : "fold",
      (folder / (example != study->parts.end() ? printable(*example) : "")).string(),
      is_sweep ? "" : "; for one model, train the job without evaluate.folds"));
}

fs::path file_of(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  if (!is_there(path / plan_name)) refuse_study(path);
  return path / plan_name;
}

/// The folder's checkpoint, or none if it cannot be read: a damaged checkpoint must not make the
/// model beside it unusable.
std::optional<Checkpoint> readable_checkpoint(const fs::path& folder) {
  try {
    return Checkpoint::load(folder / checkpoint_name);
  } catch (const Error&) {
    return {};
  }
}

/// Rebuilds a ModelInfo from the files beside a plan that has none, because Weft 0.1 or a user's
/// program saved it.
ModelInfo info_beside(const fs::path& file, const Plan& plan) {
  const fs::path folder = file.parent_path();
  std::optional<Checkpoint> run = readable_checkpoint(folder);
  if (!run) return {load_preparation(file)};
  // The folder's preparation is that of the checkpoint's run, which this plan may not be from.
  if (!run->is_from_0_1() || run->settings["model"] != plan.fingerprint()) return {};

  ModelInfo info{load_preparation(file)};
  std::istringstream personal(run->settings["list of personal weights"]);
  for (std::string name; personal >> name;) info.personal.push_back(name);
  const fs::path metrics = folder / metrics_name;
  info.diverged = file.filename() == plan_name &&
                  has_diverged(read_metrics_line(metrics, run->round),
                               read_metrics_line(metrics, 1), info.preparation.has_value());
  return info;
}

[[noreturn]] void refuse_personal(const fs::path& file, const std::vector<std::string>& names) {
  const std::vector<fs::path> models = site_models(file.parent_path() / sites_name);
  throw Error(fmt::format(
      "{} is not a whole model: the sites trained {}{} for themselves. Use a site's own model, "
      "which is jobs/ID/{} in its state_dir{}",
      file.string(), quote(names.front()),
      names.size() > 1 ? " and " + counted(std::ssize(names) - 1, "other weight") : "", plan_name,
      models.empty() ? "" : ", such as " + models.front().string()));
}

[[noreturn]] void refuse_diverged(const fs::path& file) {
  const fs::path best = file.parent_path() / best_plan_name;
  const bool has_best =
      file.filename() == plan_name && is_there(best) && !load_saved_model(best).info.diverged;
  throw Error(fmt::format(
      "{} is from a run that had diverged: its loss had grown out of all bounds. {}, or train "
      "again "
      "with a lower learning rate",
      file.string(),
      has_best ? "Use the model of its best round, " + best.string()
               : fmt::format("Use the run's {} if it has a sound one", best_plan_name)));
}

}  // namespace

bool is_onnx(const fs::path& path) {
  return lower_case(path.extension().string()) == ".onnx";
}

Plan map_model(const fs::path& path) {
  const bool is_plan = path.extension() != ".safetensors" && !is_onnx(path);
  return is_plan ? Plan::map(file_of(path)) : load_model(path);
}

SavedModel load_saved_model(const fs::path& path, bool is_mapped) {
  const Plan plan = is_mapped ? map_model(path) : load_model(path);
  const fs::path file = file_of(path);
  if (is_onnx(file)) return {plan, {load_onnx_preparation(file)}};
  const std::optional<ModelInfo> own = info_of(plan);
  return {plan, own ? *own : info_beside(file, plan)};
}

std::optional<Preparation> preparation_of_weights(const fs::path& file) {
  if (auto own = load_weights_preparation(file)) return own;
  // Weft 0.1 stored no preparation in a run's weights file.
  const fs::path plan = fs::path(file).replace_extension(".plan");
  if (!is_there(plan) || info_of(Plan::load(plan))) return {};
  return load_saved_model(plan).info.preparation;
}

std::optional<Preparation> load_preparation(const fs::path& path) {
  const fs::path file = file_of(path).parent_path() / preparation_name;
  if (!is_there(file)) return {};
  return Preparation::load(file);
}

}  // namespace weft::job

namespace weft {

using namespace job;

Plan load_model(const std::filesystem::path& path) {
  if (path.extension() == ".safetensors") {
    throw Error(path.string() + " holds only weights; give the run's folder, or its " + plan_name);
  }
  const std::filesystem::path file = file_of(path);
  return is_onnx(file) ? load_onnx(file) : Plan::load(file);
}

SavedModel load_usable_model(const std::filesystem::path& path) {
  SavedModel model = load_saved_model(path);
  if (!model.info.personal.empty()) refuse_personal(file_of(path), model.info.personal);
  if (model.info.diverged) refuse_diverged(file_of(path));
  return model;
}

}  // namespace weft
