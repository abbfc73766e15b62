#pragma once

#include <set>
#include <span>
#include <string>
#include <utility>

#include "actors/node/policy/node_context.hpp"
#include "actors/node/policy/taint.hpp"

namespace weft::actors {

/// A plan that a driver has uploaded to a stream.
struct UploadedPlan {
  explicit UploadedPlan(Plan uploaded);

  Plan plan;
  Proposal proposal;
  bool is_standard_loss = false;
};

/// Decides what a stream may compute on values that are derived from private rows.
///
/// A driver computes freely only on what it may read. Other values it may only select rows from,
/// convert, or pass to a plan that the owner has served or approved. Anything else is refused
/// before it runs, so neither a failure nor the time it takes can depend on a value that the driver
/// may not see.
///
/// Each function returns the taint of its results, or records the refusal and throws it.
class TaintPolicy {
 public:
  /// `node_context` must outlive it.
  TaintPolicy(NodeContext& node_context, Peer driver)
      : node_context_(node_context), driver_(driver) {}

  std::pair<detail::Array, TaintRef> open(const std::string& name, const std::string& part);
  /// For an instruction that the op table has accepted, other than a `call`.
  TaintRef compute(const detail::Instruction& instruction, std::span<const TaintRef> taints,
                   std::span<const detail::Spec* const> inputs);
  /// For a `call` of the plan `uploaded` or, if that is null, of the served model `name`. `taints`
  /// are those of the plan's inputs.
  TaintRef call(const std::string& name, const UploadedPlan* uploaded,
                std::span<const TaintRef> taints, const TaintRef& weights);

  /// Whether the driver is forbidden to read a value with this taint.
  bool hides(const TaintRef& taint) const;

 private:
  void permit(const std::string& dataset, const std::string& name, const UploadedPlan* uploaded,
              bool as_loss);
  [[noreturn]] void refuse(const Taint& taint, const std::string& what);

  NodeContext& node_context_;
  Peer driver_;
  /// The pairs of a dataset and a plan that are already in the audit log.
  std::set<std::pair<std::string, std::string>> recorded_;
};

/// Why a value may not go to `name`, or nothing if it may.
std::optional<std::string> refusal_reason(const Taint& taint, const std::string& name);

}  // namespace weft::actors
