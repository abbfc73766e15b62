#pragma once

// Tracks what happens to parameters and their gradients between backward passes: changes, reads,
// clearing and optimiser steps. Thread-safe.

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/tensor/cell.hpp"

namespace weft::detail {

class SkippedPlaces;

/// Records that a tensor was changed in place. A move to another place does not count as a change.
void note_change(Cell& cell);

/// A parameter's gradient. Unlike Tensor::grad, this does not record a read. Waits for the
/// parameter's passes in flight.
std::optional<Tensor> gradient_of(const Tensor& parameter);

/// Whether the program holds a handle to the parameter's gradient.
bool is_gradient_held(const Leaf& parameter);

/// Records that the tensor was an input of weft::grad, so that an unused `grad()` is not reported.
void note_query(const Tensor& input);

/// What one pass has computed: for each parameter one gradient, of its type and at its place.
using ParameterGradients = std::vector<std::pair<std::shared_ptr<Cell>, Tensor>>;

/// Adds `gradients` to the parameters' existing gradients, atomically on each node. `add` computes
/// each sum.
void accumulate(const ParameterGradients& gradients, bool strict,
                const std::function<Tensor(const Tensor&, const Tensor&)>& add);

/// Records that the pass that computed `gradients` also added to an activation's retained
/// `gradient`.
void note_retained(Cell& gradient, const ParameterGradients& gradients);

/// Describes a gradient that is used as an op's input: the line that last called grad(), and the
/// parameters of the pass that computed it.
Returned as_returned(const GradientUse& use);

/// Whether to report Cause::not_optimized: optimisers have stepped, but nothing applied, read or
/// changed the parameter's gradient. Also true if nothing ever can, because the parameter's layer
/// was a local variable of forward().
bool is_not_optimized(const Leaf& parameter);

/// Whether an optimiser holds the parameter, and another one exists that does not.
bool has_own_optimizer(const Leaf& parameter);

/// The optimisers that hold a parameter.
std::vector<Id> optimizers_of(const Leaf& parameter);

/// Registers an optimiser with its parameters for as long as it lives, and checks its steps for
/// missing or reused gradients.
class OptimizerChecks {
 public:
  explicit OptimizerChecks(std::vector<Tensor> parameters);
  OptimizerChecks(const OptimizerChecks&) = delete;
  OptimizerChecks& operator=(const OptimizerChecks&) = delete;
  ~OptimizerChecks();

  /// Call before a step. Calls require_passes(). Logs the parameters that have no gradient, or a
  /// gradient that was already applied. Throws for an already applied gradient if a strict pass
  /// added to it.
  void check(Caller at) const;
  /// Call after the step has been queued. Records the gradients as applied, except at places that
  /// later turn out to have skipped the step.
  void done(const std::shared_ptr<const SkippedPlaces>& skipped);

 private:
  std::vector<Tensor> parameters_;
  Id id_;
};

}  // namespace weft::detail
