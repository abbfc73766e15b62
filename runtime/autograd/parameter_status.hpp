#pragma once

// Decides which parameters a backward pass must report on, and whether each of them learns.
// docs/gradient-checks.md has the rules.

#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>
#include <weft/autograd.hpp>

#include "runtime/autograd/graph_walk.hpp"
#include "runtime/autograd/usage_log.hpp"

namespace weft::detail {

struct ParameterStatus {
  enum class Kind : std::uint8_t { learns, missing, pending, frozen };

  std::shared_ptr<Cell> cell;
  Kind kind = Kind::learns;
  Cause cause = Cause::unused;  ///< `cause`, `origin` and `module_call` say why it is missing.
  OriginRef origin;
  SourceRef module_call;
  std::set<OriginRef, ByOrigin> takers;  ///< The ops that used the parameter since the last pass.
};

/// By the parameter's serial number.
using ParameterStatuses = std::map<Id, ParameterStatus>;

/// Decides the status of each parameter. `logs` are the usage logs that the pass has taken. Pending
/// parameters are put back into this thread's log, for the next pass.
ParameterStatuses classify_parameters(const Walk& walk, std::span<const Tensor> roots,
                                      const BackwardOptions& options,
                                      std::span<UsageLog::Log> logs);

/// The first op in the walk that uses each parameter, by the parameter's serial number.
std::map<Id, OriginRef> first_calls(const Walk& walk);

}  // namespace weft::detail
