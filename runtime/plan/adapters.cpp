#include "runtime/plan/adapters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <weft/lora.hpp>

#include "runtime/base/text.hpp"
#include "runtime/plan/linear_layers.hpp"

namespace weft {
namespace detail {
namespace {

/// Follows one adapter through one program.
class AdapterReader {
 public:
  AdapterReader(const Program& program, const Dataflow& flow, bool training, LinearAdapter& adapter)
      : program_(program), flow_(flow), training_(training), adapter_(adapter) {}

  /// Reads the call whose product with B is `second`. Returns false if it is not plain LoRA.
  bool read_call(const Instruction& second) {
    const Instruction* first = flow_.writer(flow_.origin(second.inputs[0]));
    if (!is_factor(first, adapter_.a) || !is_factor(&second, adapter_.b)) return false;

    double scale = 1;
    Id value = second.outputs[0];
    const Instruction* sum = flow_.only_reader(value);
    for (; sum != nullptr && sum->op != Op::add; sum = flow_.only_reader(value)) {
      if (sum->op == Op::mul) {
        const std::optional<double> factor = flow_.number(other_input(*sum, value));
        if (!factor) return false;
        scale *= *factor;
      } else if (sum->op != Op::cast && sum->op != Op::reshape) {
        return false;
      }
      value = sum->outputs[0];
    }
    if (sum == nullptr) return false;
    const Id layer_result = other_input(*sum, value);
    const Instruction* product = product_behind(layer_result);
    if (product == nullptr || program_.specs[layer_result] != program_.specs[sum->outputs[0]] ||
        !reads_same_input(*first, *product)) {
      return false;
    }

    const bool is_first = adapter_.calls[0].empty() && adapter_.calls[1].empty();
    if (!is_first && scale != adapter_.scale) return false;
    adapter_.scale = scale;
    adapter_.fan_in_fan_out = flow_.product(*product).value().fan_in_fan_out;
    adapter_.calls[training_ ? 0 : 1].push_back({position(product), position(sum), layer_result});
    return true;
  }

 private:
  static Id other_input(const Instruction& step, Id one) {
    return step.inputs[step.inputs[0] == one ? 1 : 0];
  }

  std::size_t position(const Instruction* step) const {
    return step - program_.instructions.data();
  }

  /// Whether the instruction is a linear layer with that weight and no bias.
  bool is_factor(const Instruction* step, std::size_t weight) const {
    const auto product = step != nullptr ? flow_.product(*step) : std::nullopt;
    return product && product->weight == weight && !product->fan_in_fan_out &&
           step->inputs.size() == 2;
  }

  /// The product with the layer's weight that `value` is, perhaps plus a bias. Null if it is not.
  const Instruction* product_behind(Id value) const {
    const Instruction* step = flow_.writer(flow_.origin(value));
    if (step != nullptr && step->op == Op::add) {
      const auto bias = std::ranges::find_if(
          step->inputs, [&](Id id) { return flow_.weight(flow_.origin(id)).has_value(); });
      if (bias == step->inputs.end()) return nullptr;
      step = flow_.writer(flow_.origin(other_input(*step, *bias)));
    }
    const auto product = step != nullptr ? flow_.product(*step) : std::nullopt;
    return product && product->weight == adapter_.layer ? step : nullptr;
  }

  /// Whether A reads what the layer does or, in training, its dropout, whose rate is then noted.
  bool reads_same_input(const Instruction& first, const Instruction& product) {
    const Id input = flow_.origin(first.inputs[0]);
    const Id wanted = flow_.origin(product.inputs[0]);
    if (input == wanted) return true;
    const Instruction* dropped = flow_.writer(input);
    if (!training_ || dropped == nullptr || dropped->op != Op::mul) return false;
    const Instruction* mask = flow_.writer(flow_.origin(dropped->inputs[1]));
    if (mask != nullptr && mask->op == Op::mul) {
      const double gain = flow_.number(mask->inputs[1]).value_or(1);
      if (gain > 1) adapter_.dropout = 1 - 1 / gain;
    }
    return flow_.origin(dropped->inputs[0]) == wanted;
  }

  const Program& program_;
  const Dataflow& flow_;
  bool training_;
  LinearAdapter& adapter_;
};

[[noreturn]] void refuse(const AdapterFactors& adapter, std::string_view cause) {
  throw Error(fmt::format("the adapter of \"{}\" {}", printable(adapter.module), cause));
}

/// Replaces the first `part` of a path that has a dot at each end. With `and_next`, the name after
/// it goes too.
void remove_part(std::string& path, const std::string& part, bool and_next = false) {
  const std::size_t start = path.find("." + part + ".");
  if (start == std::string::npos) return;
  std::size_t end = start + part.size() + 1;
  if (and_next) end = path.find('.', end + 1);
  if (end != std::string::npos) path.erase(start, end - start);
}

}  // namespace

std::vector<AdapterFactors> adapter_factors(const PlanData& plan) {
  std::vector<AdapterFactors> adapters;
  for (std::size_t a = 0; a < plan.weights.size(); ++a) {
    for (const std::string_view mark : {".lora_A.", ".lora_embedding_A."}) {
      std::string name = plan.weights[a].name;
      const std::size_t start = name.rfind(mark);
      if (start == std::string::npos) continue;
      name[start + mark.size() - 2] = 'B';
      if (const auto b = plan.find(name)) adapters.push_back({name.substr(0, start), a, *b});
    }
  }
  return adapters;
}

std::vector<LinearAdapter> linear_adapters(const PlanData& plan) {
  constexpr std::string_view unusual =
      "is not plain LoRA on a linear layer, which is the only kind that Weft can merge or save for "
      "PEFT";
  const Dataflow training(plan, plan.training);
  const Dataflow evaluation(plan, plan.evaluation);
  std::vector<LinearAdapter> adapters;
  std::set<std::string> modules;
  for (const AdapterFactors& factors : adapter_factors(plan)) {
    if (!modules.insert(factors.module).second) refuse(factors, "is one of several on that layer");
    LinearAdapter& adapter = adapters.emplace_back(LinearAdapter{factors});
    adapter.layer_name = factors.module + ".base_layer.weight";
    if (!plan.find(adapter.layer_name)) adapter.layer_name = factors.module + ".weight";
    const std::optional<std::size_t> layer = plan.find(adapter.layer_name);
    if (!layer) refuse(factors, unusual);
    adapter.layer = *layer;
    for (const Dataflow* flow : {&training, &evaluation}) {
      const bool trains = flow == &training;
      AdapterReader reader(trains ? plan.training : plan.evaluation, *flow, trains, adapter);
      for (const Instruction* second : flow->products_with(adapter.b)) {
        if (!reader.read_call(*second)) refuse(factors, unusual);
      }
    }
    if (adapter.calls[0].empty() && adapter.calls[1].empty()) refuse(factors, unusual);
  }
  return adapters;
}

std::string base_name(std::string name) {
  name = "." + name + ".";
  if (name.find(".original_module.") != std::string::npos) return "";
  remove_part(name, "base_model.model");
  remove_part(name, "base_layer");
  remove_part(name, "modules_to_save", true);
  return name.size() > 1 ? name.substr(1, name.size() - 2) : "";
}

}  // namespace detail

bool has_lora(const Plan& model) {
  return !detail::adapter_factors(model.data()).empty();
}

}  // namespace weft
