#pragma once

// What backward and an optimiser's step must say of a program. This follows
// docs/gradient-checks.md by brute force over the program's record, and uses nothing of
// runtime/autograd.

#include <optional>
#include <weft/report.hpp>

#include "tests/autograd/oracle/record.hpp"

namespace weft::test {

/// A pass that is about to run.
struct PassQuery {
  Indices roots;
  Indices held;  ///< The tensors that the program has a handle to.
  bool retain_graph = false;
  std::optional<Indices> parameters;
  std::map<Index, Cause> bad_values;  ///< With check_values: what the twins' gradients show.
  Names lost_nodes;
};

/// What a pass must say of one parameter.
struct Verdict {
  enum class List : std::uint8_t { none, got, pending, missing };

  List list = List::none;
  /// The rule that decided, for the coverage counts.
  std::string rule;
  /// The true explanations of a missing parameter. The report may give any of them.
  Names explanations;
  Index awaited_call = 0;   ///< Of a pending parameter.
  bool is_overdue = false;  ///< Of a missing one.
};

/// "tanh on bob, line 7"
std::string site(std::string_view op, std::string_view node, int line);
std::string site(const Step& step);
/// "detached at detach on bob, line 7"
std::string explanation(Cause cause, std::string_view where);
Cause cause_of(const Step& cut);
bool is_cut(Cause cause);

/// For a trainable parameter that the pass reaches.
Verdict judge_reached(const Record& record, const PassQuery& pass, Index parameter);
/// For any other trainable parameter.
Verdict judge_unreached(const Record& record, const PassQuery& pass, Index parameter);

/// The reads, of values and of gradients, that make a pass report a parameter whether or not it
/// reaches it. As explanations.
Names dead_terms(const Record& record, const PassQuery& pass, Index parameter);
Names gradients_in_loss(const Record& record, const PassQuery& pass, Index parameter);

/// What an optimiser's step must say of one of its parameters.
struct StepVerdict {
  std::optional<Cause> cause;
  bool throws = false;
  std::string rule;
};

StepVerdict judge_step(const Record& record, std::size_t optimizer, Index parameter);

/// Why a parameter that a pass is about to reach is not `not_optimized`, or nothing if it is.
std::optional<std::string> excuse_for_gradient(const Record& record, Index parameter);

}  // namespace weft::test
