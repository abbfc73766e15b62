// Which initialisers are parameters, which are buffers, and which are mere constants.

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <weft/ops.hpp>

#include "runtime/onnx/import.hpp"
#include "runtime/onnx/torch_metadata.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::onnx {
namespace {

using Role = Initializer::Role;

/// Whether an exporter made the name up for a value that it computed, as in "onnx::MatMul_12",
/// "/fc/Constant_output_0", "val_7" or "12".
bool is_made_up(const std::string& name) {
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  return name.starts_with("onnx::") || name.starts_with('/') ||
         (name != "val" && is_result_of("val", name)) || std::ranges::all_of(name, is_digit);
}

/// Whether the name is like those of the parameters of PyTorch's layers, such as "weight_ih_l0" and
/// "in_proj_bias".
bool is_usual_parameter(const std::string& name) {
  return name.find("weight") != std::string::npos || name.find("bias") != std::string::npos;
}

bool is_finite(const Tensor& x) {
  return detail::all_finite(detail::fetch(x));
}

/// Separates weights that the older exporter merged: it stores equal weights once, and derives the
/// others with Identity nodes. Weights that are uniform, such as all ones or all zeros, were equal
/// only because they were untrained, and get their own initialisers again. Returns the names of the
/// weights that stay tied.
Names untie_duplicates(Graph& graph) {
  constexpr std::int64_t most_values = 1 << 24;
  std::int64_t values = 0;
  Names tied;
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.op != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1) return false;
    if (node.training.detaches_outputs) return false;
    const std::string& name = node.outputs[0];
    const auto original = graph.initializers.find(node.inputs[0]);
    if (original == graph.initializers.end() || original->second.role != Role::unknown ||
        is_made_up(name) || name.find('.') == std::string::npos) {
      return false;
    }
    values += std::int64_t{original->second.value.numel()};
    if (values <= most_values && is_uniform(original->second.value)) {
      return graph.initializers.emplace(name, original->second).second;
    }
    tied.push_back(name);
    return false;
  });
  return tied;
}

}  // namespace

std::string some(const Names& names, std::string_view noun) {
  if (names.size() == 1) return fmt::format("the {} \"{}\"", noun, names[0]);
  return fmt::format("{} {}s, such as \"{}\"", names.size(), noun, names[0]);
}

bool is_uniform(const Tensor& x) {
  return x.numel() == 0 || !amax(ne(x, amax(x))).item<bool>();
}

Names assign_roles(Graph& graph) {
  const TorchModule module = torch_module(graph);
  for (auto& [name, initializer] : graph.initializers) {
    if (initializer.role == Role::unknown) initializer.role = noted_role(initializer);
  }
  const Names tied = untie_duplicates(graph);
  const std::set<std::string> settings = settings_of(graph);
  std::set<std::string> used;
  std::set<std::string> statistics;
  std::set<std::string> first_states;
  for (const Port& output : graph.outputs) used.insert(output.name);
  for (const Node& node : graph.nodes) {
    used.insert(node.inputs.begin(), node.inputs.end());
    if (node.op == "BatchNormalization" && node.inputs.size() == 5) {
      statistics.insert({node.inputs[3], node.inputs[4]});
    }
    if (is_recurrent(node) && node.inputs.size() > 5) {
      first_states.insert(node.inputs.begin() + 5, node.inputs.end());
    }
  }

  Names nameless;
  Names unmarked;
  for (auto& [name, initializer] : graph.initializers) {
    const Tensor& value = initializer.value;
    Role& role = initializer.role;
    const bool can_train = is_floating(value.dtype()) && used.contains(name);
    const bool is_noted = !module.state_dict.empty();
    const bool made_up = is_noted ? !module.state_dict.contains(name) : is_made_up(name);
    if (role == Role::parameter && statistics.contains(name)) {
      throw Error(fmt::format(
          "the parameter \"{}\" is also a batch norm's running statistic, since the exporter's "
          "optimiser has merged tensors with equal values. Export the model with optimize=False",
          name));
    }
    const bool is_buffer =
        (role == Role::unknown && statistics.contains(name)) ||
        (role == Role::parameter && !can_train) ||
        (role == Role::frozen && !is_floating(value.dtype()) && !is_half(value.dtype()));
    if (settings.contains(name)) {
      role = Role::constant;
    } else if (is_buffer) {
      role = Role::buffer;
    } else if (role == Role::unknown && made_up) {
      const auto looks_like_weight = [&, is_state = first_states.contains(name)] {
        return value.numel() > 1 && !(is_state && is_uniform(value));
      };
      const std::optional<bool> folded = is_folded_from(initializer, module.parameters);
      const bool is_weight = can_train && !is_result_of("detach", name) && is_finite(value) &&
                             (folded ? *folded : looks_like_weight());
      role = is_weight ? Role::parameter : Role::constant;
      if (is_weight) nameless.push_back(name);
    } else if (role == Role::unknown) {
      // No gradient changes an infinity, as in a mask, and weight decay would make a NaN of it.
      const bool is_parameter =
          can_train && (is_noted ? module.parameters.contains(name) : is_finite(value));
      role = is_parameter ? Role::parameter : Role::buffer;
      if (is_parameter && !is_noted && !is_usual_parameter(name)) unmarked.push_back(name);
    }
  }

  Names lost;
  for (const std::string& name : module.state_dict) {
    // PyTorch's load_state_dict does not require num_batches_tracked.
    if (!graph.initializers.contains(name) && !name.ends_with("num_batches_tracked"))
      lost.push_back(name);
  }

  Names warnings;
  if (!lost.empty()) {
    warnings.push_back(
        fmt::format("the exporter left out {}: unused, tied to another, or folded away as batch "
                    "norm is. A strict load_state_dict will not take the result",
                    some(lost, "weight")));
  }
  if (!nameless.empty()) {
    warnings.push_back(fmt::format(
        "the exporter made up {}, as it does when it transposes weights or folds batch norm into "
        "them. Weft trains them as they are, but PyTorch's load_state_dict will not take the "
        "result",
        some(nameless, "tensor")));
  }
  if (!unmarked.empty() && graph.producer == "pytorch") {
    warnings.push_back(fmt::format(
        "the older exporter does not tell buffers from parameters, and Weft trains {}. Put each "
        "buffer in freeze, with each parameter that had requires_grad=False",
        some(unmarked, "tensor")));
  }
  if (!tied.empty()) {
    warnings.push_back(fmt::format(
        "the file has no separate values for {}: each trains as one with an equal weight, "
        "and is saved under that weight's name alone",
        some(tied, "weight")));
  }
  return warnings;
}

}  // namespace weft::onnx
