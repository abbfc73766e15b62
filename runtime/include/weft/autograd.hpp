#pragma once

#include <optional>
#include <vector>
#include <weft/report.hpp>
#include <weft/tensor.hpp>

namespace weft {

struct BackwardOptions {
  /// One for each root, of its shape. Left empty, every root must have one element, and gets 1.
  std::vector<Tensor> gradients;
  /// Keep the values that the pass needed, so that another can cross the same graph.
  bool retain_graph = false;
  /// Throw a BackwardError, and change nothing, if the report would list a parameter as missing.
  /// An optimiser then also refuses to apply these gradients twice.
  bool strict = false;
  /// The parameters that the report answers for, where losses alternate as in a GAN. Gradients
  /// still flow to all that the roots reach.
  std::optional<std::vector<Tensor>> parameters;
  /// Also list as missing the parameters whose gradient from this pass is all zero, or holds a NaN
  /// or an infinity. This costs a reduction of each gradient, and a wait for each node.
  bool check_values = false;
};

/// Adds to each parameter's gradient that of the roots, over any number of nodes, and reports what
/// it could not reach. Waits for every node's share.
///
/// Either every gradient is added or none is: if a node fails or is lost, this throws a
/// BackwardError. A missing parameter is logged once for each cause.
BackwardReport backward(const std::vector<Tensor>& roots, const BackwardOptions& options = {},
                        Caller at = Caller());

/// While one lives, this thread's ops record nothing for backward.
class NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_recording_;
};

/// While one lives, each op of this thread, and of the passes that it starts, fails if it turns
/// finite inputs into a NaN or an infinity. The error names the op, its node and its line.
class CheckFinite {
 public:
  CheckFinite();
  CheckFinite(const CheckFinite&) = delete;
  CheckFinite& operator=(const CheckFinite&) = delete;
  ~CheckFinite();

 private:
  bool was_checking_;
};

}  // namespace weft
