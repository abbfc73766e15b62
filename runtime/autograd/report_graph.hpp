#pragma once

// The part of a gradient report that is about functions: which were reached, which were not, and
// the edges between them.

#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "runtime/autograd/parameter_status.hpp"

namespace weft::detail {

/// The calls with one Origin that the backward pass did not reach.
struct DeadEnd {
  std::size_t count = 0;
  Cause cause = Cause::unused;
  std::set<OriginRef, ByOrigin> producers;
};

using DeadEnds = std::map<OriginRef, DeadEnd, ByOrigin>;

/// Propagates causes upstream: an unreached op whose result only feeds a cut gets that cut's cause.
void spread_causes(DeadEnds& dead_ends);

/// The Functions and parameters whose gradient had to pass through a lost node, each mapped to an
/// op on that node.
struct BlockedByLostNode {
  std::unordered_map<const Function*, OriginRef> functions;
  std::map<Id, OriginRef> parameters;  ///< Null if only the parameter itself is on a lost node.

  BlockedByLostNode(const Walk& walk, std::span<const std::string> lost);
};

/// Fills in a report's `functions`, `unreachable` and `edges`. Its parameter lists must be filled
/// already. `parameters` maps each parameter's serial number to its vertex.
void add_report_graph(BackwardReport& report, std::map<Id, std::size_t> parameters,
                      DeadEnds dead_ends, const Walk& walk, const BlockedByLostNode& stranded,
                      const ParameterStatuses& statuses);

}  // namespace weft::detail
