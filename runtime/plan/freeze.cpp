// Fine-tuning: selects a plan's weights by pattern, to freeze or replace them. Freezing rewrites
// the training program, so it works for any plan, whether traced, loaded or imported.

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include <numeric>
#include "runtime/base/text.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

using namespace detail;
using NameSet = std::set<std::string>;

/// Lists the first components of the weights' names for an error message, as in "conv1, fc,
/// layer1".
std::string outline(const PlanData& plan) {
  constexpr std::size_t most_named = 20;
  NameSet parts;
  for (const auto& weight : plan.weights)
    parts.insert(weight.name.substr(0, weight.name.find('.')));
  std::string text;
  std::size_t count = 0;
  for (const std::string& part : parts) {
    if (count == most_named) return text + ", ...";
    text += (count++ == 0 ? "" : ", ") + printable(part);
  }
  return text;
}

Id input_of(const PlanData& plan, std::size_t weight) {
  return plan.training.inputs[plan.input_names.size() + weight];
}

/// Puts each batch norm that has a frozen weight or statistic into evaluation mode, and freezes
/// its buffers.
void freeze_norms(PlanData& plan, NameSet& frozen) {
  constexpr std::size_t weight = 1;
  constexpr std::size_t mean = 3;
  constexpr std::size_t variance = 4;
  // Tracks which weight each value stands for. The second call of a batch norm reads the statistics
  // that the first call produced.
  std::map<Id, std::string> name_of;
  for (std::size_t i = 0; i < plan.weights.size(); ++i) {
    name_of[input_of(plan, i)] = plan.weights[i].name;
  }
  const auto pass_on = [&](Id from, Id to) {
    if (name_of.contains(from)) name_of[to] = name_of[from];
  };
  for (Instruction& step : plan.training.instructions) {
    if (step.op == Op::detach) pass_on(step.inputs[0], step.outputs[0]);
    if (step.op != Op::batch_norm) continue;
    pass_on(step.inputs[mean], step.outputs[1]);
    pass_on(step.inputs[variance], step.outputs[2]);
    const auto is_frozen = [&](std::size_t input) {
      const auto name = name_of.find(step.inputs[input]);
      return name != name_of.end() && frozen.contains(name->second);
    };
    if (!is_frozen(weight) && !is_frozen(mean) && !is_frozen(variance)) continue;
    step.attributes[0] = std::int64_t{0};
    for (const std::size_t input : {mean, variance}) {
      if (!name_of.contains(step.inputs[input])) continue;
      const std::string& name = name_of[step.inputs[input]];
      frozen.insert({name, name.substr(0, name.rfind('.') + 1) + "num_batches_tracked"});
    }
  }
}

}  // namespace

bool detail::pattern_names(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

NameSet detail::matches(const PlanData& plan, const std::vector<std::string>& patterns) {
  NameSet found;
  for (const std::string& pattern : patterns) {
    bool any = false;
    const auto consider = [&](const std::string& name, const std::string& own) {
      if (!pattern_names(pattern, name)) return;
      found.insert(own);
      any = true;
    };
    for (const auto& weight : plan.weights) consider(weight.name, weight.name);
    for (const auto& [name, own] : plan.tied) consider(name, own);
    if (any) continue;
    throw Error(fmt::format("the pattern \"{}\" names none of the weights, which are in: {}",
                            printable(pattern), outline(plan)));
  }
  return found;
}

std::vector<bool> detail::PlanData::frozen() const {
  std::vector<bool> flags;
  flags.reserve(weights.size());
  std::size_t output = output_count();
  for (const Weight& weight : weights) {
    flags.push_back(weight.role == Leaf::Role::buffer
                        ? training.outputs[output++] == input_of(*this, flags.size())
                        : weight.role == Leaf::Role::frozen);
  }
  return flags;
}

Plan detail::with_frozen_as_constants(const Plan& plan) {
  const PlanData& old = plan.data();
  const std::vector<bool> frozen = old.frozen();
  PlanData result = old;
  result.weights.clear();
  result.digests.clear();
  std::erase_if(result.tied, [&](const auto& entry) { return frozen[*old.find(entry.second)]; });
  result.training.outputs.resize(old.output_count());
  // The positions of the programs' inputs, in their new order.
  std::vector<std::size_t> order(old.input_names.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::size_t> moved;
  std::size_t next_buffer = old.output_count();
  for (std::size_t i = 0; i < old.weights.size(); ++i) {
    const PlanData::Weight& weight = old.weights[i];
    (frozen[i] ? moved : order).push_back(old.input_names.size() + i);
    if (frozen[i]) {
      result.constants.push_back(weight.value);
    } else {
      result.weights.push_back(weight);
    }
    if (weight.role != Leaf::Role::buffer) continue;
    if (!frozen[i]) result.training.outputs.push_back(old.training.outputs[next_buffer]);
    ++next_buffer;
  }
  const std::size_t first_constant = old.input_names.size() + old.weights.size();
  for (std::size_t i = 0; i < old.constants.size(); ++i) order.push_back(first_constant + i);
  order.insert(order.end(), moved.begin(), moved.end());

  for (Program* program : {&result.training, &result.evaluation}) {
    const std::vector<Id> inputs = program->inputs;
    for (std::size_t i = 0; i < order.size(); ++i) program->inputs[i] = inputs[order[i]];
    *program = renumber(std::move(*program));
  }
  result.check();
  return Plan(std::make_shared<const PlanData>(std::move(result)));
}

std::vector<std::string> Plan::frozen_weights() const {
  const std::vector<bool> frozen = data().frozen();
  std::vector<std::string> found;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) found.push_back(data().weights[i].name);
  }
  return found;
}

Plan Plan::with_weights(const Weights& weights, const std::vector<std::string>& except) const {
  Weights chosen = weights;
  std::erase_if(chosen, [&](const auto& entry) {
    return std::ranges::any_of(except,
                               [&](const auto& own) { return pattern_names(own, entry.first); });
  });
  const Weights current = this->weights();
  for (const std::string& own : matches(data(), except)) {
    for (const std::string& name : data().names_of(*data().find(own)))
      chosen[name] = current.at(own);
  }
  return with_weights(chosen);
}

Plan Plan::freeze(const std::vector<std::string>& patterns) const {
  return freeze_weights(data(), matches(data(), patterns));
}

Plan detail::freeze_weights(PlanData plan, NameSet frozen) {
  freeze_norms(plan, frozen);
  std::size_t output = plan.output_count();
  for (std::size_t i = 0; i < plan.weights.size(); ++i) {
    PlanData::Weight& weight = plan.weights[i];
    if (weight.role == Leaf::Role::buffer) {
      Id& next_value = plan.training.outputs[output++];
      if (frozen.contains(weight.name)) next_value = input_of(plan, i);
    } else if (frozen.contains(weight.name)) {
      weight.role = Leaf::Role::frozen;
    }
  }
  return Plan(std::make_shared<const PlanData>(std::move(plan)));
}

}  // namespace weft
