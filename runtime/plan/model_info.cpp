#include <weft/model_info.hpp>

#include "runtime/data/safetensors.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {

Plan with_info(const Plan& model, ModelInfo info) {
  detail::PlanData copy = model.data();
  copy.info = std::make_shared<const ModelInfo>(std::move(info));
  return Plan(std::make_shared<const detail::PlanData>(std::move(copy)));
}

std::optional<ModelInfo> info_of(const Plan& model) {
  const auto& info = model.data().info;
  return info ? std::optional(*info) : std::nullopt;
}

void save_model_weights(const std::filesystem::path& file, const Plan& model) {
  const auto& info = model.data().info;
  data::write_safetensors(file, model.weights(),
                          {info && info->preparation ? data::to_json(*info->preparation) : ""});
}

std::optional<Preparation> load_weights_preparation(const std::filesystem::path& file) {
  data::Input input(file);
  if (!data::is_safetensors(input.start())) return {};
  const std::string json = data::read_safetensors_metadata(input).preparation;
  try {
    return json.empty() ? std::nullopt : std::optional(data::read_preparation(json));
  } catch (const Error& error) {
    input.fail(error.what());
  }
}

}  // namespace weft
