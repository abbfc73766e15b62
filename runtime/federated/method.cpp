#include "runtime/federated/method.hpp"

#include <algorithm>
#include <set>
#include <weft/ops.hpp>

#include "runtime/base/range_checks.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/train/per_example_clipping.hpp"

namespace weft::detail {
namespace {

void check_privacy(const Plan& model, const Method& method) {
  if (const auto& privacy = method.privacy) {
    privacy->check();
    check_buffers_ignore_rows(model);
    if (privacy->epsilon && method.private_rounds < 1) {
      throw Error("a target epsilon needs the number of rounds that it has to last");
    }
  }
  if (!method.secure_aggregation) return;
  method.secure_aggregation->check();
  if (!method.compressor.empty()) {
    throw Error(
        "secure aggregation cannot go with compression: a masked update is random bits, which do "
        "not compress");
  }
  if (method.controls || method.sends_changes) {
    throw Error(
        "secure aggregation cannot go with control variates or stale updates, which need each "
        "site's own");
  }
}

/// The positions of the LoRA factors that the round holds fixed. An adapter with a frozen factor is
/// averaged exactly as it is, and one with a personal factor has no mean to be exact about.
std::set<std::size_t> fixed_factors(const PlanData& plan, const std::set<std::string>& personal,
                                    std::int64_t round) {
  const auto is_shared = [&](std::size_t i) {
    return plan.weights[i].role == Leaf::Role::parameter &&
           !personal.contains(plan.weights[i].name);
  };
  std::set<std::size_t> fixed;
  for (const auto& [module, a, b] : adapter_factors(plan)) {
    if (is_shared(a) && is_shared(b)) fixed.insert(round % 2 != 0 ? a : b);
  }
  return fixed;
}

}  // namespace

std::shared_ptr<const Compressor> find_compressor(const Method& method, const Compressors& own) {
  const std::string& name = method.compressor;
  if (name.empty()) return nullptr;
  if (!method.sends_changes) throw Error("only changes can be compressed");
  for (const auto& compressor : own) {
    if (compressor && compressor->name() == name &&
        compressor->setting() == method.compressor_setting) {
      return compressor;
    }
  }
  if (name == "float16") return std::make_shared<Float16Compressor>();
  if (name == "int8") return std::make_shared<Int8Compressor>();
  if (name == "top_k") return std::make_shared<TopKCompressor>(method.compressor_setting);
  throw Error(fmt::format("it has no compressor \"{}\" with the setting {}", printable(name),
                          method.compressor_setting));
}

Tensor expand_as(const Compressor& compressor, const std::vector<Tensor>& parts, const Spec& spec) {
  return reshape(compressor.expand(parts, spec.count()), spec.shape).to(spec.dtype);
}

std::vector<WeightKind> weight_kinds(const Plan& model, const Method& method, std::int64_t round) {
  not_negative(method.proximal, "the proximal term");
  check_privacy(model, method);
  const PlanData& plan = model.data();
  const std::vector<bool> frozen = plan.frozen();
  const std::set<std::string> personal(method.personal.begin(), method.personal.end());
  std::set<std::size_t> fixed;
  if (method.alternates_factors) fixed = fixed_factors(plan, personal, round);
  std::vector<WeightKind> result;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    const PlanData::Weight& weight = plan.weights[i];
    if (frozen[i]) continue;
    if (personal.contains(weight.name)) {
      result.push_back(WeightKind::personal);
    } else if (fixed.contains(i)) {
      result.push_back(WeightKind::fixed);
    } else if (weight.role == Leaf::Role::parameter) {
      result.push_back(WeightKind::parameter);
    } else {
      result.push_back(is_floating(weight.value.spec.dtype) ? WeightKind::buffer
                                                            : WeightKind::counter);
    }
  }
  if (!personal.empty() && std::ranges::count(result, WeightKind::parameter) == 0) {
    throw Error("every trainable parameter is personal, so the sites would share nothing");
  }
  return result;
}

std::vector<Array> shared_of(std::span<const Array> weights,
                             std::span<const WeightKind> weight_kinds) {
  std::vector<Array> shared;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (is_sent(weight_kinds[i])) shared.push_back(weights[i]);
  }
  return shared;
}

}  // namespace weft::detail
