#include "actors/node/policy/taint_policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <weft/functional.hpp>
#include <weft/ops.hpp>

#include "actors/messages/dataset_parts.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

using detail::Spec;

/// Whether the plan equals the trace of one of the library's losses, or of the count of correct
/// predictions.
bool is_standard(const Plan& plan) {
  using T = const Tensor&;
  constexpr std::array<Tensor (*)(T, T), 6> losses{
      [](T out, T y) { return cross_entropy(out, y); },
      [](T out, T y) { return nll_loss(out, y); },
      [](T out, T y) { return binary_cross_entropy_with_logits(out, y); },
      [](T out, T y) { return mse_loss(out, y); },
      [](T out, T y) { return l1_loss(out, y); },
      [](T out, T y) { return sum(eq(argmax(out, 1), y)); },
  };
  const std::vector<Port> ports = plan.inputs();
  if (ports.size() != 2 || !plan.data().weights.empty()) return false;
  const std::string fingerprint = plan.fingerprint();
  return std::ranges::any_of(losses, [&](const auto loss) {
    try {
      return trace(loss, ports[0], ports[1]).fingerprint() == fingerprint;
    } catch (const Error&) {
      return false;  // This loss does not take such inputs.
    }
  });
}

/// Whether each row of the result is a row of the first input.
bool keeps_rows(const detail::Instruction& instruction, std::span<const Spec* const> inputs) {
  const Attributes& attributes = instruction.attributes;
  switch (instruction.op) {
    case Op::detach:
    case Op::cast: return true;
    case Op::gather:
      return std::get<std::int64_t>(attributes[0]) == 0 && inputs[1]->shape.rank() == 1;
    case Op::reshape: {
      const auto& shape = std::get<Shape>(attributes[0]);
      return shape.rank() > 0 && inputs[0]->shape.rank() > 0 && shape[0] == inputs[0]->shape[0];
    }
    default: return false;
  }
}

/// The taint of a value computed from `a` and `b`: it may go only where both may. It counts as
/// published rows only if `a` does.
TaintRef combine(const TaintRef& a, const TaintRef& b) {
  if (!b || a == b) return a;
  if (!a && !b->rows) return b;
  Taint both = a ? *a : Taint();
  both.datasets.insert(b->datasets.begin(), b->datasets.end());
  if (!both.audience) {
    both.audience = b->audience;
  } else if (b->audience) {
    std::erase_if(*both.audience, [&](const auto& name) { return !b->audience->contains(name); });
  }
  // Reuse `a` if nothing changed, so that a long chain of ops shares one Taint.
  if (a && both.datasets == a->datasets && both.audience == a->audience) return a;
  return std::make_shared<const Taint>(std::move(both));
}

std::string origin(const Taint& taint) {
  std::string names;
  for (const std::string& name : taint.datasets) {
    names += fmt::format("{}\"{}\"", names.empty() ? "" : " and ", name);
  }
  return names.empty() ? "another site's rows" : detail::printable(names);
}

}  // namespace

UploadedPlan::UploadedPlan(Plan uploaded)
    : plan(std::move(uploaded)),
      proposal(weft::proposal(plan)),
      is_standard_loss(is_standard(plan)) {}

std::optional<std::string> refusal_reason(const Taint& taint, const std::string& name) {
  if (taint.may_reach(name)) return {};
  if (taint.rows) {
    return detail::printable(fmt::format(
        "the owner of \"{}\" releases only activations, and not its rows", taint.rows->dataset));
  }
  return fmt::format("what is derived from {} is not released to \"{}\"", origin(taint), name);
}

std::pair<detail::Array, TaintRef> TaintPolicy::open(const std::string& name,
                                                     const std::string& part) {
  const SiteCatalog& catalog = node_context_.catalog();
  // "value" is the only part of a published tensor, and every driver may read it.
  if (!is_dataset_part(part)) return {catalog.open(name, part), {}};

  Event event{.event = "opened", .what = part, .datasets = {name}};
  try {
    const PublishedDataset& dataset = catalog.dataset(name, node_context_.identity(driver_).name);
    const detail::Array& array = catalog.open(name, part);
    check_min_rows(dataset);
    Taint taint{{name}};
    if (!dataset.release_to.empty()) {
      taint.audience.emplace(dataset.release_to.begin(), dataset.release_to.end());
    }
    // Ids are keyed hashes, which a join must read.
    if (dataset.release != Release::anything && part != "ids")
      taint.rows = {name, tensor_of_part("labels", part).has_value()};
    node_context_.record(driver_, event);
    return {array, std::make_shared<const Taint>(std::move(taint))};
  } catch (const Error& error) {
    event.reason = error.what();
    node_context_.refused(driver_, std::move(event));
    throw;
  }
}

TaintRef TaintPolicy::compute(const detail::Instruction& instruction,
                              std::span<const TaintRef> taints,
                              std::span<const Spec* const> inputs) {
  TaintRef result;
  for (std::size_t i = 0; i < taints.size(); ++i) {
    // The second input of a call_grad is the state that a permitted call saved for backward.
    const bool passes = instruction.op == Op::call_grad ? i == 1 && taints[i] && !taints[i]->rows
                                                        : i == 0 && keeps_rows(instruction, inputs);
    if (!passes && hides(taints[i])) refuse(*taints[i], std::string(to_string(instruction.op)));
    result = i == 0 ? taints[0] : combine(result, taints[i]);
  }
  return result;
}

TaintRef TaintPolicy::call(const std::string& name, const UploadedPlan* uploaded,
                           std::span<const TaintRef> taints, const TaintRef& weights) {
  if (hides(weights)) refuse(*weights, "call");
  TaintRef result = weights;
  for (std::size_t i = 0; i < taints.size(); ++i) {
    const TaintRef& taint = taints[i];
    // A value from another site was released to this one, so it does not taint the output of this
    // site's served models.
    if (!taint || (uploaded == nullptr && taint->datasets.empty())) continue;
    if (hides(taint)) {
      if (taint->datasets.empty()) refuse(*taint, "call");
      const bool as_loss = i == 1 && !hides(taints[0]) && taint->rows && taint->rows->labels;
      for (const std::string& dataset : taint->datasets) permit(dataset, name, uploaded, as_loss);
    }
    result = combine(result, taint);
  }
  return result;
}

bool TaintPolicy::hides(const TaintRef& taint) const {
  return taint && !taint->may_reach(node_context_.identity(driver_).name);
}

void TaintPolicy::permit(const std::string& dataset, const std::string& name,
                         const UploadedPlan* uploaded, bool as_loss) {
  constexpr std::size_t most_remembered = 1024;
  Event event{.event = "admitted", .what = "model " + name, .datasets = {dataset}};
  if (uploaded != nullptr) {
    const bool is_loss = as_loss && uploaded->is_standard_loss;
    event.what = is_loss ? "loss" : "plan";
    event.fingerprint = uploaded->proposal.fingerprint;
    const std::string& driver = node_context_.identity(driver_).name;
    if (!is_loss &&
        !approves(node_context_.catalog().dataset(dataset, driver), event.fingerprint)) {
      event.reason = detail::printable(
          fmt::format("the owner of \"{}\" has not approved this plan, whose fingerprint is {}",
                      dataset, event.fingerprint));
      node_context_.refused(driver_, event, &uploaded->proposal, {uploaded->plan});
      throw Error(event.reason);
    }
  }
  std::pair key(dataset, event.what + event.fingerprint);
  if (recorded_.contains(key)) return;
  node_context_.record(driver_, event);
  if (recorded_.size() == most_remembered) recorded_.clear();
  recorded_.insert(std::move(key));
}

void TaintPolicy::refuse(const Taint& taint, const std::string& what) {
  const std::string reason =
      refusal_reason(taint, node_context_.identity(driver_).name).value() +
      "; only a standard loss, or a plan that the owner serves or has approved, may compute on it";
  node_context_.refused(
      driver_,
      {.what = what, .datasets = {taint.datasets.begin(), taint.datasets.end()}, .reason = reason});
  throw Error(reason);
}

}  // namespace weft::actors
