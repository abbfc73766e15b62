// weft export: a trained model as files that need no others.

#include <fmt/format.h>

#include <algorithm>
#include <weft/lora.hpp>
#include <weft/onnx.hpp>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "runtime/data/safetensors.hpp"
#include "runtime/data/summary.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace job;

/// Throws if writing `out` would replace the model that is exported, or a part of a run.
void check_export_replaces_nothing(const fs::path& model, const fs::path& out) {
  const fs::path target = out.has_filename() ? out : out.parent_path();
  constexpr std::array of_run{plan_name, weights_name, best_plan_name, best_weights_name,
                              adapter_name};
  std::error_code ignored;
  if (fs::equivalent(model, out, ignored) && out.has_filename()) {
    throw Error(fmt::format("--out would replace {}; choose another file", model.string()));
  }
  if (std::ranges::count(of_run, target.filename()) > 0 &&
      fs::exists(target.parent_path() / checkpoint_name, ignored)) {
    throw Error(fmt::format("--out would replace a run's own {}; choose another name or folder",
                            target.filename().string()));
  }
}

Plan merged_for_export(const Plan& model) {
  try {
    return merge_lora(model);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; add --no-merge to keep the adapters as they are", error.what()));
  }
}

}  // namespace

void export_model(const fs::path& model, const fs::path& out, const ExportOptions& options) {
  const std::string extension = lower_case(out.extension().string());
  const bool is_folder = !out.empty() && !out.has_filename();
  if (!is_folder && !is_onnx(out) && extension != ".plan" && extension != ".safetensors") {
    throw Error("--out must end in .onnx, .plan or .safetensors, or in / for a LoRA adapter");
  }
  check_export_replaces_nothing(model, out);
  const auto [saved, info] = load_usable_model(model);
  if (is_folder) return save_adapter(out, saved);

  const Plan plan = with_info(options.merge ? merged_for_export(saved) : saved, info);
  if (is_onnx(out)) return save_onnx(out, plan, info.preparation);
  if (extension == ".plan") return plan.save(out);
  data::write_safetensors(out, plan.state_dict(),
                          {info.preparation ? data::to_json(*info.preparation) : ""});
}

}  // namespace weft
