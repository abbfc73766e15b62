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

/// Calls of one origin that lead nowhere.
struct DeadEnd {
  std::size_t count = 0;
  Cause cause = Cause::unused;
  std::set<OriginRef, ByOrigin> producers;
};

using DeadEnds = std::map<OriginRef, DeadEnd, ByOrigin>;

/// A function whose result only feeds a cut has the cause of that cut.
void spread_causes(DeadEnds& dead_ends);

/// The functions and parameters whose gradient had to pass a lost node, each with an op there.
struct Stranded {
  std::unordered_map<const Function*, OriginRef> functions;
  std::map<Id, OriginRef> parameters;  ///< Null where only the parameter itself is there.

  Stranded(const Walk& walk, std::span<const std::string> lost);
};

/// Fills in a report's `functions`, `unreachable` and `edges`, after its parameters. `parameters`
/// has the vertex of each, by its serial number.
void add_outline(BackwardReport& report, std::map<Id, std::size_t> parameters, DeadEnds dead_ends,
                 const Walk& walk, const Stranded& stranded, const ParameterStatuses& statuses);

}  // namespace weft::detail
