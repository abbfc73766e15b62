#pragma once

// What a cut remembers in place of the graph behind it: the calls of parameters that it hides.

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
  std::shared_ptr<const CallStatus> status;  ///< Null if the call made no function.
  OriginRef cut;                             ///< Null in a summary, if the path is whole.
  Cause cause = Cause::unused;

  /// Whether the parameter still exists, and no pass has reached the call.
  bool is_open() const { return !parameter.expired() && !(status && status->reached); }
  /// Whether a pass could still come to the call.
  bool is_reachable() const { return status && !status->destroyed; }
};

/// The open calls of both lists. Of a parameter's calls it keeps one that is no longer reachable,
/// if there is one, and otherwise the last few. So a list cannot grow with the length of a run.
Cuts merge(const Cuts& a, const Cuts& b);

/// What lies behind a tensor that requires a gradient, once `origin` has cut the path.
Cuts cut_off(const std::shared_ptr<Cell>& cell, const OriginRef& origin, Cause cause);

/// Sets a flag on the function that made a tensor, and on its ancestors.
void mark_ancestry(const Cell& cell, bool Tracking::* flag);

}  // namespace weft::detail
