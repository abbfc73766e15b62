// How gradients change parameters, in every kind of training: plain, private and served.

#pragma once

#include <cstdint>
#include <map>
#include <vector>
#include <weft/optim.hpp>

namespace weft::detail {

/// What training keeps for one parameter from step to step. Unused tensors are undefined.
struct ParameterState {
  std::vector<Tensor> optimizer;  ///< Such as Adam's moments.
  Tensor anchor;  ///< FedProx only: the parameter's value at the start of the round.
  Tensor drift;   ///< SCAFFOLD only: the coordinator's control variate minus the site's.
  /// How many of the optimiser's steps left this parameter out, as they do a fixed LoRA factor.
  std::int64_t missed_steps = 0;
};

// Both maps are keyed by the parameter's position among the model's weights.
using ParameterStates = std::map<std::size_t, ParameterState>;
using ParameterGradients = std::map<std::size_t, Tensor>;

struct UpdateRule {
  optim::Options optimizer;
  optim::Clipping clipping;
  double proximal = 0;  ///< FedProx's mu.
};

/// Takes one optimiser step: replaces each weight that has a gradient, and its state. `lr` and
/// `step`, which counts from 1, are float64 scalars.
///
/// FedProx's term is added to the gradient before clipping. SCAFFOLD's drift is subtracted after
/// the optimiser's step, so that no momentum multiplies it.
void update_parameters(const UpdateRule& rule, std::vector<Tensor>& weights,
                       ParameterStates& states, const ParameterGradients& gradients,
                       const Tensor& lr, const Tensor& step);

}  // namespace weft::detail
