// Rewrites a plan so that its linear layers have LoRA adapters.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <weft/functional.hpp>
#include <weft/lora.hpp>

#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/nn/init.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/linear_layers.hpp"
#include "runtime/plan/narrow_weights.hpp"
#include "runtime/plan/plan_editor.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {
namespace {

using namespace detail;
using NameSet = std::set<std::string>;

constexpr std::int64_t max_rank = 4096;
/// The adapters' random streams start here, far from those that a model uses.
constexpr std::int64_t first_stream = std::int64_t{1} << 32;

struct Layer {
  std::size_t weight = 0;
  std::vector<const Instruction*> products;  ///< Of both programs.
};
using Layers = std::map<std::string, Layer>;  // By the module's path.

bool names_path_or_end(const std::string& pattern, const std::string& name) {
  return pattern_names(pattern, name) || pattern_names("*." + pattern, name);
}

/// The modules whose "weight" multiplies their input.
Layers linear_layers(const PlanData& plan) {
  Layers layers;
  for (const Program* program : {&plan.training, &plan.evaluation}) {
    const Dataflow flow(plan, *program);
    for (std::size_t i = 0; i < plan.weights.size(); ++i) {
      if (plan.weights[i].role == Leaf::Role::buffer) continue;
      const std::vector<std::string> names = plan.names_of(i);
      for (const Instruction* step : flow.products_with(i)) {
        // Of the modules that share a tied weight, the product belongs to the one that ran it.
        const auto own = std::ranges::find(names, step->source->module + ".weight");
        const std::string& name = own != names.end() ? *own : names[0];
        if (!name.ends_with(".weight")) continue;
        layers.try_emplace(module_of(name), Layer{i}).first->second.products.push_back(step);
      }
    }
  }
  return layers;
}

/// The last parts of the layers' paths, for a message: "c_attn, c_fc, c_proj".
std::string outline(const Layers& layers) {
  constexpr std::size_t most_named = 20;
  NameSet ends;
  for (const auto& [module, layer] : layers) ends.insert(module.substr(module.rfind('.') + 1));
  std::vector<std::string> shown(ends.begin(), ends.end());
  if (shown.size() > most_named) {
    shown.resize(most_named);
    shown.emplace_back("...");
  }
  if (shown.empty()) return "The model has none";
  return printable(fmt::format("Their names end in: {}", fmt::join(shown, ", ")));
}

NameSet trained_weights(const PlanData& plan, const std::vector<std::string>& patterns) {
  NameSet trained;
  for (const std::string& pattern : patterns) {
    NameSet own;
    for (std::size_t i = 0; i < plan.weights.size(); ++i) {
      const auto is_named = [&](const auto& name) { return names_path_or_end(pattern, name); };
      if (std::ranges::any_of(plan.names_of(i), is_named)) own.insert(plan.weights[i].name);
    }
    // matches() throws the message for a pattern that names nothing.
    trained.merge(own.empty() ? matches(plan, {pattern}) : own);
  }
  return trained;
}

Layers chosen_layers(const PlanData& plan, const std::vector<std::string>& targets,
                     const NameSet& trained) {
  const Layers all = linear_layers(plan);
  if (targets.empty()) {
    throw Error("the targets must name the linear layers that get an adapter. " + outline(all));
  }
  Layers chosen;
  for (const std::string& pattern : targets) {
    bool any = false;
    for (const auto& [module, layer] : all) {
      if (!names_path_or_end(pattern, module + ".weight")) continue;
      any = true;
      if (!trained.contains(plan.weights[layer.weight].name)) chosen.emplace(module, layer);
    }
    if (any) continue;
    throw Error(fmt::format("the target \"{}\" names none of the linear layers. {}",
                            printable(pattern), outline(all)));
  }
  if (chosen.empty()) throw Error("every target is also trained whole, so none gets an adapter");
  return chosen;
}

/// Records further ops into one of a plan's programs, as tracing would have.
class ProgramExtender final : public Recorder {
 public:
  ProgramExtender(Program start, bool training) : Recorder(std::move(start)), training_(training) {}

  std::optional<bool> traces_training() const override { return training_; }
  std::pair<Tensor, std::int64_t> next_random(Caller /*at*/) override {
    return {symbol(program.inputs.back()), stream_++};
  }

 private:
  bool training_;
  std::int64_t stream_ = first_stream;
};

using AdaptedProducts = std::map<const Instruction*, AdapterFactors>;

/// Copies the instructions of `old` into the editor, with an adapter's after each adapted product.
void insert_adapters(PlanEditor& editor, PlanEditor::Mode mode, const Program& old,
                     const AdaptedProducts& adapted, const LoraOptions& options) {
  const bool training = mode == PlanEditor::training;
  editor.programs[mode].instructions.clear();
  ProgramExtender extender(std::move(editor.programs[mode]), training);
  std::vector<Id> replaced(old.specs.size());
  std::iota(replaced.begin(), replaced.end(), 0);
  for (const Instruction& step : old.instructions) {
    Instruction copy = step;
    for (Id& id : copy.inputs) id = replaced[id];
    extender.program.instructions.push_back(std::move(copy));
    const auto factors = adapted.find(&step);
    if (factors == adapted.end()) continue;

    const Frame frame(std::make_shared<const Source>(
        Source{step.source->file, step.source->line,
               factors->second.module + std::string(added_adapter_mark)}));
    Tensor x = extender.symbol(replaced[step.inputs[0]]);
    if (training && options.dropout > 0) x = dropout(x, options.dropout, true);
    for (const std::size_t factor : {factors->second.a, factors->second.b}) {
      x = linear(x, extender.symbol(editor.weights[factor].ids[mode]));
    }
    const double scale = options.alpha / static_cast<double>(options.rank);
    replaced[step.outputs[0]] = extender.id_of(extender.symbol(step.outputs[0]) + x * scale);
  }
  for (Id& id : extender.program.outputs) id = replaced[id];
  if (training) {
    for (PlanEditor::Weight& weight : editor.weights) weight.next = replaced[weight.next];
  }
  editor.programs[mode] = std::move(extender.program);
}

}  // namespace

Plan add_lora(const Plan& model, const LoraOptions& options) {
  if (options.rank < 1 || options.rank > max_rank) {
    throw Error(fmt::format("the rank must be from 1 to {}, and is {}", max_rank, options.rank));
  }
  positive(options.alpha, "alpha");
  below_one(options.dropout, "the dropout");
  if (has_lora(model)) {
    throw Error("the model has adapters already; train those, or merge them before you add more");
  }
  const PlanData& plan = model.data();
  NameSet trained = trained_weights(plan, options.train);
  const Layers layers = chosen_layers(plan, options.targets, trained);

  RandomState random{options.seed, first_stream};
  const Override clean(context(), Context());
  context().random = &random;
  const Untracked untracked;
  PlanEditor editor(plan);
  NameSet frozen;
  for (PlanEditor::Weight& weight : editor.weights) {
    if (!trained.contains(weight.names[0])) {
      frozen.insert(weight.names[0]);
    } else if (weight.role == Leaf::Role::frozen) {
      weight.role = Leaf::Role::parameter;
      if (is_floating(weight.value.spec.dtype)) continue;
      weight.value = fetch(wrap(weight.value).to(DType::float32));  // It had a storage type.
    }
  }

  AdaptedProducts adapted;
  for (const auto& [module, layer] : layers) {
    const Instruction& first = *layer.products[0];
    const bool trains = std::ranges::any_of(plan.training.instructions,
                                            [&](const auto& step) { return &step == &first; });
    const std::vector<Spec>& specs = (trains ? plan.training : plan.evaluation).specs;
    const auto width = [&](Id id) -> std::int64_t {
      return specs[id].shape[specs[id].shape.rank() - 1];
    };
    const std::int64_t in = width(first.inputs[0]);
    const DType dtype = specs[first.outputs[0]].dtype;
    const AdapterFactors factors{
        module,
        editor.add(module + ".lora_A.weight", Leaf::Role::parameter,
                   fetch(uniform_init({options.rank, in}, in).to(dtype))),
        editor.add(module + ".lora_B.weight", Leaf::Role::parameter,
                   fetch(zeros({width(first.outputs[0]), options.rank}, dtype)))};
    for (const Instruction* product : layer.products) adapted[product] = factors;
  }
  insert_adapters(editor, PlanEditor::training, plan.training, adapted, options);
  insert_adapters(editor, PlanEditor::evaluation, plan.evaluation, adapted, options);
  narrow_weights(editor, frozen);
  return freeze_weights(std::move(editor).finish(), std::move(frozen));
}

}  // namespace weft
