#include "runtime/train/parameter_update.hpp"

#include <weft/ops.hpp>

#include "runtime/optim/rule.hpp"

namespace weft::detail {

void update_parameters(const UpdateRule& rule, std::vector<Tensor>& weights,
                       ParameterStates& states, const ParameterGradients& gradients,
                       const Tensor& lr, const Tensor& step) {
  std::vector<Tensor> corrected;
  for (const auto& [position, gradient] : gradients) {
    const Tensor& anchor = states.at(position).anchor;
    corrected.push_back(anchor.defined() ? (weights[position] - anchor) * rule.proximal + gradient
                                         : gradient);
  }
  clip(rule.clipping, corrected);

  auto next = corrected.begin();
  for (const auto& [position, gradient] : gradients) {
    ParameterState& state = states.at(position);
    Tensor& weight = weights[position];
    const Tensor own_step = state.missed_steps == 0 ? step : step - state.missed_steps;
    weight = apply_rule(rule.optimizer, weight, *next++, state.optimizer, lr, own_step);
    if (state.drift.defined()) weight = weight - state.drift * lr.to(weight.dtype());
  }
}

}  // namespace weft::detail
