#pragma once

// Tracks the parameters that a cut separates from the loss. A cut is anything that stops gradients:
// detach, NoGrad, a non-differentiable op, or a read such as item(). A cut frees the graph before
// it, and remembers only the calls of parameters there. A call of a parameter is an op that takes
// it as an input.

#include <memory>
#include <vector>
#include <weft/report.hpp>

#include "runtime/autograd/tracking.hpp"

namespace weft::detail {

/// A call of a parameter, and the op that cut the path from it. Lists are in the order of the
/// parameters' serial numbers, and then of the calls.
struct DetachedCall {
  Id serial = 0;
  std::weak_ptr<Cell> parameter;
  Id called_at = 0;
  std::shared_ptr<const CallStatus> status;  ///< Null if the call created no Function.
  OriginRef cut;                             ///< Null in Tracking::summary if the path is uncut.
  Cause cause = Cause::unused;

  /// Whether the parameter still exists, and no pass has reached the call.
  bool is_open() const { return !parameter.expired() && !(status && status->reached); }
  /// Whether a pass could still reach the call.
  bool is_reachable() const { return status && !status->destroyed; }
};

/// Merges two lists, keeping the open calls. For each parameter it keeps a single unreachable call
/// if there is one, and otherwise the last few calls. So a list cannot grow with the length of a
/// run.
Cuts merge(const Cuts& a, const Cuts& b);

/// The parameter calls that lose their gradient when the op `origin` cuts the path at `cell`, which
/// must require a gradient.
Cuts cut_off(const std::shared_ptr<Cell>& cell, const OriginRef& origin, Cause cause);

/// Sets a flag on the Function that made a tensor, and on its ancestors.
void mark_ancestry(const Cell& cell, bool Tracking::* flag);

}  // namespace weft::detail
