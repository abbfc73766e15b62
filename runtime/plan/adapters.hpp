#pragma once

// Recognises a plan's LoRA adapters, whether add_lora() made them or PEFT did.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/plan/plan_data.hpp"

namespace weft::detail {

/// Ends the module path of each instruction that add_lora() adds. It tells those adapters from ones
/// that the traced model had itself, perhaps under the same names.
inline constexpr std::string_view added_adapter_mark = ".<lora>";

/// The two factors of an adapter, by their positions among the plan's weights.
struct AdapterFactors {
  std::string module;  ///< The path of the adapted module, as the plan has it.
  std::size_t a = 0;
  std::size_t b = 0;
};

/// Finds the adapters by the weights' names alone, so this includes every kind that PEFT has.
std::vector<AdapterFactors> adapter_factors(const PlanData& plan);

/// An adapter that adds scale * B A x to the result of a linear layer.
struct LinearAdapter : AdapterFactors {
  /// One call of the layer. Instructions are given by their positions in the program.
  struct Call {
    std::size_t product = 0;  ///< Multiplies by the layer's own weight.
    std::size_t sum = 0;      ///< Adds the adapter's result to the layer's.
    Id layer_result = 0;
  };

  std::string layer_name;  ///< The name by which the adapted module holds its weight.
  std::size_t layer = 0;   ///< That weight's position.
  bool fan_in_fan_out = false;
  double scale = 1;
  double dropout = 0;
  std::array<std::vector<Call>, 2> calls;  ///< In the training program, and in the evaluation's.
};

/// Reads each adapter from the instructions. Throws if one computes anything else, as DoRA's do.
std::vector<LinearAdapter> linear_adapters(const PlanData& plan);

/// A weight's or a module's name without what PEFT's wrappers add to it. Empty for the original of
/// a module that PEFT has replaced by a copy.
std::string base_name(std::string name);

}  // namespace weft::detail
