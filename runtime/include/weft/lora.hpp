#pragma once

// LoRA (Hu et al., 2021): a frozen layer's weight W is used as W + (alpha / rank) B A, and only the
// two small factors are trained. docs/lora.md explains it.
//
// A plan has adapters if add_lora() gave it some, or if it was traced from a model that PEFT had
// wrapped. The functions compute on the calling thread, throw an Error, and are thread-safe.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>
#include <weft/plan.hpp>

namespace weft {

/// The defaults are PEFT's.
struct LoraOptions {
  std::int64_t rank = 8;
  double alpha = 8;
  /// The linear layers that get an adapter. Each entry is a pattern, as in Plan::freeze, for the
  /// whole of a module's path or for its end: "*.q_lin" and "q_lin" name the same layers.
  std::vector<std::string> targets;
  /// Patterns of the same kind, for weights that are trained whole, such as a new head. A layer
  /// that is named here gets no adapter.
  std::vector<std::string> train;
  double dropout = 0;      ///< The dropout of an adapter's input, in training.
  std::uint64_t seed = 0;  ///< Fixes the starting values of A.
};

/// How a federation trains and averages adapters. The mean of B times the mean of A is not the mean
/// of B A, so only a round in which one factor stays fixed gives the mean of the sites' models.
enum class LoraAveraging : std::uint8_t {
  alternate,  ///< Odd rounds train B, and even rounds train A (RoLoRA). Exact.
  freeze_a,   ///< A keeps its starting value (FFA-LoRA). Exact.
  plain,      ///< Every round trains both factors, and averages each by itself. Not exact.
};

/// The model with an adapter on each target, and with everything else frozen but `train`. The
/// factors of the module M are "M.lora_A.weight" [rank, in] and "M.lora_B.weight" [out, rank]. B
/// starts at zero, so the outputs are the model's. Throws if a pattern names nothing.
[[nodiscard]] Plan add_lora(const Plan& model, const LoraOptions& options);

bool has_lora(const Plan& model);

/// The model without adapters, with each one's product added to its layer's weight. The weights
/// have the base model's names. A merged weight has the type that its layer computes in, and is no
/// longer tied to another. Returns a model that has no adapters as it is.
[[nodiscard]] Plan merge_lora(const Plan& model);

/// The weights that PyTorch's strict load_state_dict takes for the module that the plan was made
/// from: adapters that add_lora() added are merged, and those of a PEFT-wrapped model are not.
Weights original_state_dict(const Plan& model);

/// Writes adapter_config.json and adapter_model.safetensors into the folder, which is created if
/// need be. PEFT's PeftModel.from_pretrained loads it. It has the adapters and the other weights
/// that are trained, and leaves the frozen ones to the base model.
void save_adapter(const std::filesystem::path& folder, const Plan& model);

}  // namespace weft
