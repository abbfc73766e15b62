#include "actors/node/policy/quota.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "actors/messages/directory.hpp"
#include "kernels/resources.hpp"
#include "runtime/ir/subprogram.hpp"
#include "runtime/plan/expanded_cost.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

/// A tensor's size in bytes. It is computed in floating point, since a peer chooses the lengths and
/// could overflow an integer. `lengths` must include the batch size.
double bytes_at(const detail::Spec& spec, const detail::Lengths& lengths) {
  const auto rows = static_cast<double>(lengths.at(detail::batch_name).factor());
  auto bytes = static_cast<double>(size_of(spec.dtype));
  for (const Dim& free : spec.shape) {
    const Dim dim = free.has_named_length() ? detail::substitute(free, lengths) : free;
    bytes *= static_cast<double>(dim.factor()) * std::pow(rows, dim.degree());
  }
  return bytes;
}

/// For each value of one of the plan's programs, whether it is a frozen weight or a constant.
std::vector<bool> fixed_values(const detail::PlanData& plan, const detail::Program& program) {
  std::vector<bool> fixed(program.specs.size());
  auto input = program.inputs.begin() + std::ssize(plan.input_names);
  for (const bool is_frozen : plan.frozen()) fixed[*input++] = is_frozen;
  for (std::size_t i = 0; i < plan.constants.size(); ++i) fixed[*input++] = true;
  return fixed;
}

}  // namespace

Limits checked(Limits limits) {
  constexpr std::uint64_t most_bytes = std::uint64_t{1} << 52;
  constexpr double most_seconds = 1e9;
  if (limits.driver_bytes == 0) limits.driver_bytes = kernels::memory_limit() / 2;
  limits.driver_bytes = std::min(limits.driver_bytes, most_bytes);
  if (limits.run_seconds > 0 && limits.run_seconds <= most_seconds) return limits;
  throw Error(fmt::format("limits.run_seconds must be above 0 and at most {}, not {}", most_seconds,
                          limits.run_seconds));
}

GpuLimit GpuLimit::of(const SiteConfig& config) {
  if (config.device == cpu()) return {};
  return {config.device, list_devices().found.at(1 + config.device.index).memory_bytes,
          config.limits.driver_bytes != 0};
}

Quota::Quota(const Limits& limits, const std::string& driver, const GpuLimit& gpu)
    : limits_(limits),
      gpu_(gpu),
      size_(series(monitoring::Metric::quota, driver), static_cast<double>(limits.driver_bytes)),
      used_(series(monitoring::Metric::quota_used, driver)) {}

Charge Quota::hold(const detail::Spec& tensor) {
  check_tensor_fits(tensor.bytes(), limits_.tensor_bytes, limits_.driver_bytes);
  return hold(static_cast<double>(tensor.bytes()), "a tensor");
}

Charge Quota::hold(double bytes, std::string_view what) {
  const std::uint64_t held = held_;
  if (bytes + static_cast<double>(held) <= static_cast<double>(limits_.driver_bytes)) {
    return charge(held_, static_cast<std::uint64_t>(bytes) + overhead);
  }
  throw Error(fmt::format("{} needs {:.0f} bytes, and the driver holds {} of its quota of {}", what,
                          bytes, held, limits_.driver_bytes));
}

Charge Quota::hold_on_gpu(double bytes) {
  const std::string device = to_string(gpu_.device);
  const std::uint64_t held = on_gpu_;
  if (bytes + static_cast<double>(held) > static_cast<double>(gpu_.bytes)) {
    throw Error(fmt::format("the job needs {:.0f} bytes on {}, and the driver holds {} of its {}",
                            bytes, device, held, gpu_.bytes));
  }
  return std::make_shared<std::pair<Charge, Charge>>(
      gpu_.is_in_driver_bytes ? hold(bytes, fmt::format("on {}, the job", device)) : nullptr,
      charge(on_gpu_, static_cast<std::uint64_t>(bytes)));
}

Charge Quota::queue(std::uint64_t bytes) {
  const std::uint64_t waiting = waiting_;
  const std::uint64_t most = limits_.driver_bytes + window;
  if (waiting + bytes <= most) return charge(waiting_, bytes + overhead);
  throw Error(
      fmt::format("{} bytes came while {} wait already, and the driver's quota lets {} wait", bytes,
                  waiting, most));
}

Charge Quota::queue(detail::Slot& slot, std::uint64_t more, const std::string& place) {
  if (slot.array.memory) {
    try {
      check_tensor_fits(slot.array.spec.bytes(), limits_.tensor_bytes, limits_.driver_bytes);
      return queue(slot.array.spec.bytes() + more);
    } catch (const Error& error) {
      slot = {{}, detail::make_fault(fmt::format("{} (on {})", error.what(), place))};
    }
  }
  return queue((slot.fault ? slot.fault->size() : 0) + more);
}

Charge Quota::charge(std::atomic<std::uint64_t>& counter, std::uint64_t bytes) {
  const auto amount = static_cast<std::int64_t>(bytes);
  count(counter, amount);
  return {&counter,
          [quota = shared_from_this(), amount](auto* charged) { quota->count(*charged, -amount); }};
}

void Quota::count(std::atomic<std::uint64_t>& counter, std::int64_t bytes) {
  counter += static_cast<std::uint64_t>(bytes);
  if (&counter == &held_) used_.add(static_cast<double>(bytes));
}

void check_size(const Plan& plan, const Limits& limits) {
  const double size = std::max(detail::expanded_length(plan.data().training),
                               detail::expanded_length(plan.data().evaluation));
  if (size <= static_cast<double>(limits.plan_instructions)) return;
  throw Error(fmt::format("a plan of {:.0f} instructions is over the node's limit of {}", size,
                          limits.plan_instructions));
}

double working_bytes(const Plan& plan, const detail::Lengths& lengths, const Limits& limits) {
  const auto bytes_of = [&](const detail::Spec& spec) {
    const double bytes = std::abs(bytes_at(spec, lengths));
    if (bytes <= static_cast<double>(limits.tensor_bytes)) return bytes;
    throw Error(
        fmt::format("at a batch of {}, the plan makes a tensor of {:.0f} bytes, over the "
                    "node's limit of {}",
                    lengths.at(detail::batch_name).factor(), bytes, limits.tensor_bytes));
  };
  const auto written = [&](const detail::Program& program, const detail::Instruction& step) {
    double sum = 0;
    for (const detail::Id id : step.outputs) sum += bytes_of(program.specs[id]);
    return sum;
  };
  double most = 0;
  for (const detail::Program* program : {&plan.data().training, &plan.data().evaluation}) {
    double sum = 0;
    const std::vector<bool> fixed = fixed_values(plan.data(), *program);
    for (const detail::Id id : program->inputs) {
      const double bytes = bytes_of(program->specs[id]);
      if (!fixed[id]) sum += bytes;
    }
    sum += detail::expanded_cost(*program, written);
    most = std::max(most, sum);
  }
  return 2 * most;
}

double input_bytes(const Plan& plan, const detail::Lengths& lengths) {
  double bytes = 0;
  for (std::size_t i = 0; i < plan.data().input_names.size(); ++i) {
    bytes += std::abs(bytes_at(plan.data().input(i), lengths));
  }
  return bytes;
}

double trained_bytes(const Plan& plan) {
  const std::vector<bool> frozen = plan.data().frozen();
  double bytes = 0;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (!frozen[i]) bytes += static_cast<double>(plan.data().weights[i].value.spec.bytes());
  }
  return bytes;
}

std::uint64_t footprint_of(const Plan& plan) {
  const detail::PlanData& data = plan.data();
  std::uint64_t bytes =
      Quota::overhead * (value_count(data.training) + value_count(data.evaluation));
  // A peer chooses the size of a weight that comes as a digest, so the sum must not overflow.
  constexpr std::uint64_t most = std::uint64_t{1} << 60;
  for (const auto& [name, role, value] : data.weights) {
    if (!value.memory && !data.digests.contains(name)) continue;
    bytes = std::min(most, bytes + std::min<std::uint64_t>(most, value.spec.bytes()));
  }
  for (const detail::Array& constant : data.constants) bytes += constant.spec.bytes();
  return bytes;
}

}  // namespace weft::actors
