#include "actors/node/policy/any_class_weights.hpp"

#include <algorithm>
#include <memory>
#include <weft/ops.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::actors {

Plan with_any_class_weights(const Plan& loss, const Preparation& preparation) {
  const std::vector<double> weights = preparation.balanced_weights();
  if (weights.empty()) return loss;
  const detail::Untracked untracked;
  auto plan = std::make_shared<detail::PlanData>(loss.data());
  for (detail::Array& constant : plan->constants) {
    const auto [dtype, shape] = constant.spec;
    if (!is_floating(dtype) || shape != Shape{weights.size()} || !constant.memory) continue;
    const detail::Array balanced = detail::fetch(tensor(weights).to(dtype));
    if (!std::ranges::equal(constant.bytes(), balanced.bytes())) continue;
    constant = detail::fetch(ones(shape, dtype));
    return Plan(std::move(plan));
  }
  return loss;
}

}  // namespace weft::actors
