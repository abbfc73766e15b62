#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "runtime/autograd/graph_walk.hpp"

namespace weft::detail {

/// Finds the parameter calls that a later backward pass could still reach from a live result: a
/// tensor that the user's program still holds, such as a second loss. See "Several losses" in
/// docs/gradient-checks.md.
class LiveResults {
 public:
  /// Searches every Function in the process, so construct this only if a parameter was not reached.
  /// `pass` is about to run, and will free its saved values unless `retains_graph`.
  LiveResults(const Walk& pass, bool retains_graph);

  /// The last call of a parameter that a live result leads to, or null.
  std::shared_ptr<const CallStatus> last_call(const Leaf& parameter) const;

  /// Whether a live result leads to the call. A result that has been detached counts only if
  /// `even_if_detached`.
  bool lead_to(const CallStatus* call, bool even_if_detached) const;

 private:
  std::map<Id, std::shared_ptr<const CallStatus>> last_calls_;
  std::unordered_map<const CallStatus*, bool>
      calls_;  ///< The value is true if a result that was not detached leads to the call.
};

}  // namespace weft::detail
