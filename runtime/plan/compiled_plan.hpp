#pragma once

#include <vector>
#include <weft/plan.hpp>

#include "runtime/compile/executable.hpp"
#include "runtime/compile/shape_cache.hpp"

namespace weft::detail {

/// Evaluates a plan repeatedly without gradients, compiling it once for each input shape. The
/// results match Plan::run bit for bit. One thread may use it at a time.
class CompiledPlan {
 public:
  /// The back end must outlive this.
  CompiledPlan(Plan plan, kernels::Backend& backend) : plan_(std::move(plan)), backend_(backend) {}

  /// Inputs in the CPU's memory go to the back end, and the outputs come back. Inputs that are on a
  /// node or a GPU stay there, and so do their outputs.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

 private:
  Plan plan_;
  kernels::Backend& backend_;
  /// The weights, then the constants. The first run uploads them to the back end.
  std::vector<Array> weights_;
  ShapeCache<Executable> executables_;
};

/// Returns one of a plan's programs with its free lengths fixed by these inputs, and its composite
/// ops decomposed. The result takes the inputs, the weights, the constants and a random key.
Program specialize(const PlanData& plan, const Program& program, std::span<const Spec> inputs);

}  // namespace weft::detail
