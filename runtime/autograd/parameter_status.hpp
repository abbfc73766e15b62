#pragma once

// Which parameters a pass answers for, and whether each of them learns. docs/gradient-checks.md has
// the rules.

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
  Cause cause = Cause::unused;  ///< This and the next two say why it is missing.
  OriginRef origin;
  SourceRef module_call;
  std::set<OriginRef, ByOrigin> takers;  ///< The ops that took it since the last pass.
};

/// By the parameter's serial number.
using ParameterStatuses = std::map<Id, ParameterStatus>;

/// `logs` are those that the pass has taken. Its pending parameters go back into this thread's log.
ParameterStatuses classify_parameters(const Walk& walk, std::span<const Tensor> roots,
                                      const BackwardOptions& options,
                                      std::span<UsageLog::Log> logs);

/// The first op of a pass that took each parameter.
std::map<Id, OriginRef> first_calls(const Walk& walk);

}  // namespace weft::detail
