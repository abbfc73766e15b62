#pragma once

// What happens to a parameter and its gradient between backward passes: who changes, reads, clears
// and applies them. Thread-safe.

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/tensor/cell.hpp"

namespace weft::detail {

class SkippedPlaces;

/// A tensor has been given a new value in place. A move to another place is no such change.
void note_change(Cell& cell);

/// A parameter's gradient, for the library's own use, which does not count as reading it.
std::optional<Tensor> gradient_of(const Tensor& parameter);

/// weft::grad has given the gradient with respect to this tensor, so its `grad()` need not be used.
void note_query(const Tensor& input);

/// What one pass has computed: for each parameter one gradient, of its type and at its place.
using ParameterGradients = std::vector<std::pair<std::shared_ptr<Cell>, Tensor>>;

/// Adds them to the gradients that the parameters have, all or none on each node. `add`
/// computes each sum.
void accumulate(const ParameterGradients& gradients, bool strict,
                const std::function<Tensor(const Tensor&, const Tensor&)>& add);

/// The pass that computed `gradients` has also added to this gradient of an activation.
void note_retained(Cell& gradient, const ParameterGradients& gradients);

/// A gradient as an op's input: the line that last asked for it, and the parameters of its pass.
Returned as_returned(const GradientUse& use);

/// Whether optimisers have stepped while nothing applied, read or changed a parameter's gradient,
/// or nothing can, because the parameter's layer was a local variable of forward().
bool is_not_optimized(const Leaf& parameter);

/// Whether an optimiser holds the parameter, and another one exists that does not.
bool has_own_optimizer(const Leaf& parameter);

/// The optimisers that hold a parameter.
std::vector<Id> optimizers_of(const Leaf& parameter);

/// Stands for one optimiser, for as long as that lives.
class OptimizerChecks {
 public:
  explicit OptimizerChecks(std::vector<Tensor> parameters);
  OptimizerChecks(const OptimizerChecks&) = delete;
  OptimizerChecks& operator=(const OptimizerChecks&) = delete;
  ~OptimizerChecks();

  /// Before a step. Logs the parameters that have no gradient, or one that was applied before, and
  /// throws for the latter if a strict pass added to it.
  void check(Caller at) const;
  /// After the step has been queued. A place that turns out to skip it has applied no gradient.
  void done(const std::shared_ptr<const SkippedPlaces>& skipped);

 private:
  std::vector<Tensor> parameters_;
  Id id_;
};

}  // namespace weft::detail
