// Writes a plan's LoRA adapters in PEFT's format.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <weft/files.hpp>
#include <weft/lora.hpp>

#include "runtime/base/file.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/linear_layers.hpp"

namespace weft {
namespace {

using namespace detail;
using Json = nlohmann::json;
using NameSet = std::set<std::string>;

const char* const prefix = "base_model.model.";

/// Drops the rounding error of a number that was computed back from the instructions.
Json rounded(double number) {
  return Json::parse(fmt::format("{:.12g}", number));
}

bool is_inside(const std::string& name, const std::string& module) {
  return name.starts_with(module + ".");
}

/// The weights besides the adapters' factors, by the base model's names.
class OtherWeights {
 public:
  OtherWeights(const Plan& model, const std::vector<LinearAdapter>& adapters) {
    const PlanData& plan = model.data();
    std::set<std::size_t> factors;
    for (const LinearAdapter& adapter : adapters) {
      factors.insert({adapter.a, adapter.b});
      adapted_.insert(base_name(adapter.module));
    }
    const Weights values = model.weights();
    const std::vector<bool> frozen = plan.frozen();
    for (std::size_t i = 0; i < plan.weights.size(); ++i) {
      if (factors.contains(i)) continue;
      const std::vector<std::string> names = plan.names_of(i);
      for (const std::string& name : names) {
        if (base_name(name).empty()) continue;
        const std::size_t copy = name.find(".modules_to_save.");
        if (copy != std::string::npos) copied_.insert(base_name(name.substr(0, copy)));
        entries_[base_name(name)] = {values.at(names[0]), !frozen[i], names.size() > 1};
      }
    }
    for (const auto& [name, entry] : entries_) {
      if (entry.is_trained) copy_if_possible(module_of(name));
    }
  }

  /// The modules that PEFT is to replace by copies, whose weights it then reads from the adapter.
  const NameSet& modules_to_save() const { return copied_; }

  /// PEFT also loads a weight that is in no copy, by the name that it has in the wrapped model.
  void add_to(Weights& saved) const {
    for (const auto& [name, entry] : entries_) {
      if (!entry.is_trained && !is_copied(name)) continue;
      const std::string module = module_of(name);
      const std::string wrapped = module + ".base_layer" + name.substr(module.size());
      saved[prefix + (adapted_.contains(module) ? wrapped : name)] = entry.value;
    }
  }

 private:
  struct Entry {
    Tensor value;
    bool is_trained = false;
    bool is_tied = false;
  };

  bool is_copied(const std::string& name) const {
    return std::ranges::any_of(copied_,
                               [&](const auto& module) { return is_inside(name, module); });
  }

  // PEFT copies every module whose path ends in a listed name, so "classifier" takes DistilBERT's
  // "pre_classifier" with it. A copy can hold no adapter and no other copy, and would undo a tie.
  void copy_if_possible(const std::string& module) {
    if (module.empty() || is_copied(module + ".")) return;
    NameSet modules;
    for (const auto& [name, entry] : entries_) {
      const std::size_t start = name.find(module + ".");
      if (start == std::string::npos) continue;
      const std::string holder = name.substr(0, start + module.size());
      if (entry.is_tied || module_of(name) != holder || adapted_.contains(holder)) return;
      modules.insert(holder);
    }
    copied_.merge(modules);
  }

  std::map<std::string, Entry> entries_;
  NameSet adapted_;
  NameSet copied_;
};

}  // namespace

void save_adapter(const std::filesystem::path& folder, const Plan& model) {
  const PlanData& plan = model.data();
  const std::vector<LinearAdapter> adapters = linear_adapters(plan);
  if (adapters.empty()) throw Error("the model has no LoRA adapter to save");
  const OtherWeights others(model, adapters);
  Weights saved;
  others.add_to(saved);

  Json config{{"peft_type", "LORA"},
              {"task_type", nullptr},
              {"base_model_name_or_path", nullptr},
              {"bias", "none"},
              {"inference_mode", true},
              {"fan_in_fan_out", adapters[0].fan_in_fan_out},
              {"lora_dropout", rounded(adapters[0].dropout)},
              {"modules_to_save", nullptr}};
  if (!others.modules_to_save().empty()) config["modules_to_save"] = others.modules_to_save();
  const Weights values = model.weights();
  for (const LinearAdapter& adapter : adapters) {
    const std::string module = base_name(adapter.module);
    const Tensor& a = values.at(plan.weights[adapter.a].name);
    saved[prefix + module + ".lora_A.weight"] = a;
    saved[prefix + module + ".lora_B.weight"] = values.at(plan.weights[adapter.b].name);
    config["target_modules"].push_back(module);
    // The first adapter's setting is the general one, and a pattern lists each that differs.
    const auto set = [&](const char* key, const char* pattern, const Json& value) {
      if (!config.contains(key)) config[key] = value;
      if (config[key] != value) config[pattern]["^" + module] = value;
    };
    const std::int64_t rank = a.size(0);
    const double alpha = adapter.scale * static_cast<double>(rank);
    if (!std::isfinite(alpha)) throw Error("an adapter's scale is not finite");
    set("r", "rank_pattern", rank);
    set("lora_alpha", "alpha_pattern", rounded(alpha));
  }

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error(fmt::format("cannot create {}: {}", folder.string(), error.message()));
  save_weights(folder / "adapter_model.safetensors", saved);
  const std::string text = config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
  replace_file(folder / "adapter_config.json", {std::as_bytes(std::span(text))});
}

}  // namespace weft
