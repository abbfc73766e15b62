#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "runtime/autograd/graph_walk.hpp"

namespace weft::detail {

/// The calls of parameters that a later pass could still reach, from a tensor that the program
/// holds. See "Several losses" in docs/gradient-checks.md.
class LiveResults {
 public:
  /// Searches every function of the process, so make one only where a parameter was not reached.
  /// `pass` is about to run, and to drop its functions' values unless it retains them.
  LiveResults(const Walk& pass, bool retains_graph);

  /// The last call of a parameter that a live result leads to, or null.
  std::shared_ptr<const CallStatus> last_call(const Leaf& parameter) const;

  /// Whether a live result leads to the call. One that has gone into a cut counts only if
  /// `even_if_detached`.
  bool lead_to(const CallStatus* call, bool even_if_detached) const;

 private:
  std::map<Id, std::shared_ptr<const CallStatus>> last_calls_;
  std::unordered_map<const CallStatus*, bool>
      calls_;  ///< With whether the result has gone into no cut.
};

}  // namespace weft::detail
