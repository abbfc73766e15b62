#include "runtime/plan/plan_weights.hpp"

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::detail {

WeightLayout layout_of(const PlanData& plan) {
  WeightLayout layout;
  for (const auto& weight : plan.weights) {
    layout.names.push_back(weight.name);
    layout.specs.push_back(weight.value.spec);
  }
  return layout;
}

WeightLayout trained_layout(const PlanData& plan) {
  WeightLayout layout;
  const std::vector<bool> frozen = plan.frozen();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) continue;
    layout.names.push_back(plan.weights[i].name);
    layout.specs.push_back(plan.weights[i].value.spec);
  }
  return layout;
}

std::vector<Array> trained_values(const Plan& plan) {
  const Weights weights = plan.weights();
  std::vector<Array> values;
  for (const std::string& name : trained_layout(plan.data()).names) {
    values.push_back(fetch(weights.at(name)));
  }
  return values;
}

Plan with_trained_values(const Plan& plan, std::span<const Array> values) {
  PlanData copy = plan.data();
  trained_layout(copy).check(values);
  const std::vector<bool> frozen = copy.frozen();
  auto value = values.begin();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (!frozen[i]) copy.weights[i].value = *value++;
  }
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

}  // namespace weft::detail
