#pragma once

#include <functional>
#include <vector>
#include <weft/autograd.hpp>

namespace weft::detail {

/// A pass of backward_async that has been started. Its nodes need nothing more from the caller.
struct StartedBackward {
  /// Waits for the nodes and for the earlier passes, and adds the gradients. Call it once, on any
  /// thread.
  std::function<BackwardReport()> finish;
  /// Whether the program may go on before `finish` has returned.
  bool may_overlap = false;
};

/// backward_async without a thread, so that a simulator can run it.
StartedBackward start_backward(const std::vector<Tensor>& roots, const BackwardOptions& options,
                               Caller at = Caller());

}  // namespace weft::detail
