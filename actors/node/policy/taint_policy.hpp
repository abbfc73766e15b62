#pragma once

#include <set>
#include <span>
#include <string>
#include <utility>

#include "actors/node/policy/node_context.hpp"
#include "actors/node/policy/taint.hpp"

namespace weft::actors {

/// A plan that a driver has brought to a stream.
struct UploadedPlan {
  explicit UploadedPlan(Plan its);

  Plan plan;
  Proposal proposal;
  bool is_standard_loss = false;
};

/// The rules of a stream for what is derived from private rows.
///
/// A driver computes freely only on what it may read. The rest it may select from, convert, and
/// give to a plan that the owner has served or approved. Anything else is refused before it runs,
/// so neither a failure nor the time it takes can depend on a value that the driver may not see.
///
/// Each function gives the taint of its results, or records the refusal and throws it.
class TaintPolicy {
 public:
  /// `node_context` must outlive it.
  TaintPolicy(NodeContext& node_context, Peer driver)
      : node_context_(node_context), driver_(driver) {}

  std::pair<detail::Array, TaintRef> open(const std::string& name, const std::string& part);
  /// Of an instruction that the op table has accepted, other than a `call`.
  TaintRef compute(const detail::Instruction& instruction, std::span<const TaintRef> marks,
                   std::span<const detail::Spec* const> inputs);
  /// `marks` are those of the plan's inputs. It is the served model `name` unless it was brought.
  TaintRef call(const std::string& name, const UploadedPlan* uploaded,
                std::span<const TaintRef> marks, const TaintRef& weights);

  /// Whether the driver may not read such a value.
  bool hides(const TaintRef& mark) const;

 private:
  void permit(const std::string& dataset, const std::string& name, const UploadedPlan* uploaded,
              bool as_loss);
  [[noreturn]] void refuse(const Taint& taint, const std::string& what);

  NodeContext& node_context_;
  Peer driver_;
  /// Pairs of a dataset and a plan, of which the audit log knows.
  std::set<std::pair<std::string, std::string>> recorded_;
};

/// Why a value may not go to `name`, or nothing if it may.
std::optional<std::string> objection(const Taint& taint, const std::string& name);

}  // namespace weft::actors
