#pragma once

// What an optimiser keeps for each parameter, and its form in a state dict. docs/recovery.md lists
// the entries.

#include <memory>
#include <span>
#include <vector>
#include <weft/optim.hpp>

namespace weft::detail {

class SkippedPlaces;

/// A parameter and its optimiser state.
struct OptimizedParameter {
  Tensor parameter;
  std::vector<Tensor> state;  ///< Empty until the first step.
  /// The parameter's step count, if the update rule needs it. A step keeps it in a tensor at the
  /// parameter's place, since only that place knows whether the step has succeeded. Parameters may
  /// share this tensor.
  Tensor steps;
  /// The places that skipped the step that created `state`. If the state's place is among them, the
  /// state tensors may hold an error instead of a value.
  std::shared_ptr<const SkippedPlaces> first_step;
};

Weights to_state_dict(const optim::Options& options, std::span<const OptimizedParameter> states);

struct LoadedOptimizer {
  optim::Options options;
  std::vector<OptimizedParameter> states;
};

/// Reads a state dict for an optimiser of the same kind as `own`, with the parameters of `states`.
/// The tensors stay at their places. Throws if the state dict does not fit.
LoadedOptimizer from_state_dict(const Weights& saved, const optim::Options& own,
                                std::span<const OptimizedParameter> states);

}  // namespace weft::detail
